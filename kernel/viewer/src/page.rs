//! The page itself: one document with its style and script inline, and its content security policy.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};

/// The named files of the `page` folder, as one text.
macro_rules! files {
    ($($name:literal),*) => {
        concat!($(include_str!(concat!("../page/", $name)), "\n"),*)
    };
}

const STYLE: &str = files!("vendor/uPlot.min.css", "page.css", "views.css");

/// The scripts share one scope, and `main.js` starts them.
const SCRIPT: &str = concat!(
    "'use strict';\n/*\n",
    files!("vendor/uPlot.LICENSE"),
    "*/\n",
    files!(
        "vendor/uPlot.iife.min.js",
        "dom.js",
        "format.js",
        "source.js",
        "run.js",
        "table.js",
        "charts.js"
    ),
    files!(
        "overview.js",
        "front.js",
        "lineage.js",
        "candidates.js",
        "training.js",
        "runs.js",
        "comparison.js"
    ),
    files!(
        "methods/evo2.js",
        "methods/openevolve.js",
        "methods/evolvenet.js",
        "methods/pacevolve.js"
    ),
    files!(
        "hunks.js",
        "diff.js",
        "verdicts.js",
        "change.js",
        "transcript.js"
    ),
    files!("inspector.js", "main.js"),
);

pub const END: &str = "</body>\n</html>\n";

/// How the page gets its data.
#[derive(Clone, Copy)]
pub enum Delivery {
    /// It asks the server that it came from.
    Served,
    /// The data is in the same file.
    Embedded,
}

/// The content security policy. The page shows text that models and guests wrote, so it allows only
/// the one script and the one style, and forbids parsing any text as markup.
pub fn security_policy(delivery: Delivery) -> String {
    let script = BASE64_STANDARD.encode(Sha256::digest(SCRIPT));
    let style = BASE64_STANDARD.encode(Sha256::digest(STYLE));
    let connect = match delivery {
        Delivery::Served => "self",
        Delivery::Embedded => "none",
    };
    format!(
        "default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; \
         img-src data:; connect-src '{connect}'; base-uri 'none'; form-action 'none'; \
         require-trusted-types-for 'script'"
    )
}

/// The document up to where embedded data goes. [`END`] completes it.
pub fn start(delivery: Delivery) -> String {
    format!(
        include_str!("../page/page.html"),
        policy = security_policy(delivery),
        style = STYLE,
        script = SCRIPT
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_can_stand_inline_and_parses_no_markup() {
        for text in [
            "</script",
            "<!--",
            "\r",
            "innerHTML",
            "outerHTML",
            "insertAdjacentHTML",
            "eval(",
        ] {
            assert!(!SCRIPT.contains(text) && !STYLE.contains(text), "{text}");
        }
    }
}

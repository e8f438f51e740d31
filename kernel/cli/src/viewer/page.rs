//! The page itself: one document with its style and its script inline, and the policy that binds it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};

macro_rules! files {
    ($($name:literal),*) => {
        concat!($(include_str!(concat!("../../viewer/", $name)), "\n"),*)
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
        "lineage.js",
        "candidates.js",
        "training.js",
        "runs.js"
    ),
    files!(
        "methods/evo2.js",
        "methods/openevolve.js",
        "methods/evolvenet.js",
        "methods/pacevolve.js"
    ),
    files!("diff.js", "verdicts.js", "inspector.js", "main.js"),
);

pub const END: &str = "</body>\n</html>\n";

/// Where the page finds its data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Data {
    Served,
    Embedded,
}

/// The content security policy: this one script, this one style, and no text ever parsed as markup.
pub fn policy(data: Data) -> String {
    let [script, style] = [SCRIPT, STYLE].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
    let connect = if data == Data::Served { "self" } else { "none" };
    format!(
        "default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; img-src data:; \
         connect-src '{connect}'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
}

/// The document up to where its data may stand, before [`END`].
pub fn start(data: Data) -> String {
    format!(
        include_str!("../../viewer/page.html"),
        policy = policy(data),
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

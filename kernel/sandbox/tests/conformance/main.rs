//! One suite for every back end and language. A test's name ends with the target that it ran on.
//!
//! Under `bubblewrap` and `landlock`, Python guests are forked from a template. The `cold_` targets
//! start a new Python for each.

/// Runs each `async fn(Rig)` as one test for each target.
macro_rules! on {
    (every target: $($test:ident),+ $(,)?) => {
        $(on!($test: wasm rust bubblewrap landlock cold_bubblewrap cold_landlock seatbelt);)+
    };
    (python: $($test:ident),+ $(,)?) => { $(on!($test: wasm bubblewrap landlock seatbelt);)+ };
    (webassembly: $($test:ident),+ $(,)?) => { $(on!($test: wasm rust);)+ };
    (native: $($test:ident),+ $(,)?) => { $(on!($test: bubblewrap landlock seatbelt);)+ };
    ($test:ident: $($target:ident)+) => {
        mod $test {
            $(#[tokio::test]
            async fn $target() {
                if let Some(rig) = crate::rig::Rig::on(stringify!($target)).await {
                    super::$test(rig).await;
                }
            })+
        }
    };
}

mod bridge;
mod budget;
mod calls;
mod compiled;
mod corpus;
mod hidden;
mod isolation;
mod limits;
#[cfg(target_os = "linux")]
mod machine;
mod native;
mod python;
mod requests;
mod rig;
mod services;
#[cfg(target_os = "linux")]
mod warm;
mod webassembly;

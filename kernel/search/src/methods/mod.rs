//! The search methods. Each opens with its departures from the published one.

pub mod best_of_n;
pub mod evo2;

use coevo_core::Result;

use crate::{Method, Node, Search};

pub(crate) async fn run(search: &Search, root: Node) -> Result<()> {
    match search.settings.method {
        Method::Evo2 => evo2::run(search, root).await,
        Method::BestOfN => best_of_n::run(search, root).await,
    }
}

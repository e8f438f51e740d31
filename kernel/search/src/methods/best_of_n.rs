//! Best-of-n, the baseline: independent edits of the initial harness, of which the best wins.

use coevo_core::Result;

use crate::{Node, Search};

pub(crate) async fn run(search: &Search, root: Node) -> Result<()> {
    while search.more() {
        let mut orders = Vec::new();
        for id in search.take(search.settings.batch)? {
            let view = search.view(&root, &id.to_string()).await?;
            orders.push(search.order(id, &view)?);
        }
        for child in search.propose(orders).await? {
            search.commit(&child)?;
        }
    }
    Ok(())
}

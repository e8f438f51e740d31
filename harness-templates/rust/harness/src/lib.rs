//! Packs items into as few bins as it can.

use serde::Deserialize;

#[derive(Deserialize)]
struct Item {
    sizes: Vec<u32>,
    capacity: u32,
}

// EVOLVE-BLOCK-START
/// Fills one bin at a time, in the order given.
fn pack(sizes: &[u32], capacity: u32) -> Vec<Vec<usize>> {
    let mut bins: Vec<Vec<usize>> = Vec::new();
    let mut room = 0;
    for (index, &size) in sizes.iter().enumerate() {
        match bins.last_mut() {
            Some(bin) if size <= room => bin.push(index),
            _ => {
                bins.push(vec![index]);
                room = capacity;
            }
        }
        room = room.saturating_sub(size);
    }
    bins
}
// EVOLVE-BLOCK-END

fn solve(item: Item) -> coevo::Result<Vec<Vec<usize>>> {
    let bins = pack(&item.sizes, item.capacity);
    coevo::note(format!("bins: {}", bins.len()));
    Ok(bins)
}

coevo::harness!(solve);

#[test]
fn items_that_fit_share_a_bin() {
    let mut host = coevo::testing::FakeHost::new();
    host.serve(|| {
        solve(Item {
            sizes: vec![4, 6],
            capacity: 10,
        })
    })
    .unwrap();
    assert_eq!(host.notes, ["bins: 1"]);
}

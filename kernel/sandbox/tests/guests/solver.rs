//! A WASI command that sleeps for as many seconds as its input says, and reports what it can see.

use std::time::{Duration, Instant};

fn main() {
    let input = std::io::read_to_string(std::io::stdin()).unwrap();
    let start = Instant::now();
    std::thread::sleep(Duration::from_secs(input.parse().unwrap()));
    let given = std::fs::read_to_string("data/a.txt").unwrap();
    let is_confined = std::fs::write("data/a.txt", "").is_err() && std::fs::read_dir("..").is_err();
    println!("{} {given} {is_confined}", start.elapsed().as_secs());
}

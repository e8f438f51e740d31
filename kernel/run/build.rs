fn main() {
    // The templates are embedded, and Cargo cannot see that by itself.
    println!("cargo::rerun-if-changed=../../harness-templates");
}

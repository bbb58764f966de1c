//! The vectors are embedded in the binary, and cargo cannot see that by itself.

fn main() {
    println!("cargo::rerun-if-changed=vectors");
}

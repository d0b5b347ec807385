//! Sets the linker's arguments for the native module.

use std::env::var;

fn main() {
    // Lets a plain `cargo build` link on macOS, where Python's symbols are found only at run time.
    pyo3_build_config::add_extension_module_link_args();

    // Generic code leaves many identical functions, and folding them keeps the wheel under 70 MB.
    // GNU's linker lacks the flag. On this target, rustup's toolchains link with LLD instead.
    let has_lld = var("TARGET").is_ok_and(|it| it == "x86_64-unknown-linux-gnu")
        && var("RUSTUP_TOOLCHAIN").is_ok()
        && var("RUSTC_LINKER").is_err();
    if has_lld && var("PROFILE").is_ok_and(|it| it == "release") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,--icf=all");
    }
}

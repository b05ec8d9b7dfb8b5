use std::{env, error::Error, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=cpp-shim");
    println!("cargo:rerun-if-changed=include");

    // Linked into the cdylib alone: HTCondor's symbols exist only inside the schedd.
    let objects = cc::Build::new()
        .cpp(true)
        .std("c++14")
        .include("include")
        .file("cpp-shim/shim.cpp")
        .try_compile_intermediates()?;
    for object in objects {
        println!("cargo:rustc-cdylib-link-arg={}", object.display());
    }
    println!("cargo:rustc-cdylib-link-arg=-lstdc++");

    bindgen::builder()
        .header("include/ccsync.h")
        .allowlist_item("ccsync_.*")
        .generate()?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("ccsync.rs"))?;
    Ok(())
}

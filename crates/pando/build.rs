//! Bundles the web console into `OUT_DIR/site`. Without Node.js or its packages, leaves a page there that says so.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn main() -> io::Result<()> {
    for input in ["package.json", "package-lock.json", "index.html", "missing.html", "src"] {
        println!("cargo::rerun-if-changed=console/{input}");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    // Packages are installed beside a copy, since a build may not write to its sources.
    let (sources, copy, site) = (Path::new("console"), out.join("console"), out.join("site"));
    fs::create_dir_all(copy.join("src"))?;
    fs::create_dir_all(&site)?;
    for file in fs::read_dir(sources.join("src"))? {
        let file = file?;
        fs::copy(file.path(), copy.join("src").join(file.file_name()))?;
    }
    for file in ["package.json", "package-lock.json"] {
        fs::copy(sources.join(file), copy.join(file))?;
    }
    let npm = |arguments: &[&str]| Command::new("npm").args(arguments).current_dir(&copy).status();
    let is_installed = npm(&["ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]);
    if is_installed.is_ok_and(|status| status.success()) {
        assert!(npm(&["run", "bundle"])?.success(), "the web console does not compile");
        return fs::copy(sources.join("index.html"), site.join("index.html")).map(drop);
    }
    println!("cargo::warning=Pando is built without its web console, which needs Node.js 26 and npm's registry");
    fs::write(site.join("main.js"), "")?;
    fs::write(site.join("main.css"), "")?;
    fs::copy(sources.join("missing.html"), site.join("index.html")).map(drop)
}

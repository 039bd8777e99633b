//! The test images: the machine's static busybox, serving one page; and the same image with the lab's `app` on top.

use super::run;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

pub const PAGE: &str = "Hello from a Davit sandbox\n";
pub const PORT: u16 = 8080;
pub const SERVE: [&str; 6] = ["httpd", "-f", "-p", "8080", "-h", "/www"];

/// Builds a root file system in `folder`, and returns it as a tar archive.
pub fn root_archive(folder: &Path) -> Vec<u8> {
    for name in ["bin", "etc", "tmp", "www"] {
        fs::create_dir_all(folder.join(name)).unwrap();
    }
    let busybox = run(Command::new("sh").args(["-c", "command -v busybox"])).ok();
    fs::copy(busybox.trim(), folder.join("bin/busybox")).unwrap();
    for applet in run(Command::new("busybox").arg("--list")).ok().lines().filter(|applet| *applet != "busybox") {
        symlink("busybox", folder.join("bin").join(applet)).unwrap();
    }
    fs::write(folder.join("etc/passwd"), "root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n").unwrap();
    fs::write(folder.join("www/index.html"), PAGE).unwrap();
    archive(folder)
}

pub fn archive(folder: &Path) -> Vec<u8> {
    let tar = Command::new("tar")
        .args(["--owner=0", "--group=0", "--mode=a+rX", "-c", "-C"])
        .arg(folder)
        .arg(".")
        .output()
        .unwrap();
    assert!(tar.status.success(), "{}", String::from_utf8_lossy(&tar.stderr));
    tar.stdout
}

/// A layer with `bin/app.rs`, as it was built together with the running program, and the libraries that it loads.
pub fn app_archive(folder: &Path) -> Vec<u8> {
    add_program(folder, &super::davit_binary().with_file_name("app"));
    archive(folder)
}

/// A layer with this machine's Node.js as `/usr/local/bin/node`, which loads its own libraries and not the image's.
pub fn node_archive(folder: &Path) -> Vec<u8> {
    let node = run(Command::new("node").args(["-p", "process.execPath"])).ok();
    let (own, node) = (folder.join("opt/node"), node.trim());
    fs::create_dir_all(&own).unwrap();
    let libraries = run(Command::new("ldd").arg(node)).ok();
    for file in libraries.split_whitespace().filter(|word| word.starts_with('/')).chain([node]).map(Path::new) {
        fs::copy(file, own.join(file.file_name().unwrap())).unwrap();
    }
    let script =
        "mkdir -p usr/local/bin; printf '%s\\n' '#!/bin/sh' \"$1\" >usr/local/bin/node; chmod +x usr/local/bin/node";
    let start = r#"OPENSSL_CONF=/dev/null exec /opt/node/ld-linux* --library-path /opt/node /opt/node/node "$@""#;
    run(Command::new("sh").args(["-ec", script, "sh", start]).current_dir(folder)).ok();
    archive(folder)
}

pub fn add_program(folder: &Path, program: &Path) {
    fs::create_dir_all(folder.join("bin")).unwrap();
    run(Command::new("strip").arg("-o").arg(folder.join("bin").join(program.file_name().unwrap())).arg(program)).ok();
    for library in run(Command::new("ldd").arg(program)).ok().split_whitespace().filter(|word| word.starts_with('/')) {
        let copy = folder.join(&library[1..]);
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(library, copy).unwrap();
    }
}

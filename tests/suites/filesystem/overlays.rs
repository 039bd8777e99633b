//! The archiver alone, on real overlay mounts with each of the options that change what an upper layer holds.

use davit_archiver::{Layers, Location, Precedence, Reply, Request, decode, encode};
use davit_tests::lab::{Lab, davit_binary, run};
use davit_tests::tree;
use fastrand::Rng;
use std::io::{Read, Write};
use std::process::Stdio;

const OPTIONS: [&str; 3] =
    ["redirect_dir=off,metacopy=off", "redirect_dir=on,metacopy=off", "redirect_dir=on,metacopy=on"];
const IMAGE: &str = "mkdir etc; for f in srv/{a,b,c}/{a,b}/{a,b}; do mkdir -p ${f%/*}; echo $f >$f; done";

fn copy(lab: &Lab, from: &str, to: &str) {
    let path = |name: &str| lab.path(name).to_str().unwrap().to_owned();
    let root = |name: &str| {
        let layers = Layers::Overlay { upper: path(&format!("{name}/upper")), lower: vec![path("image")] };
        Location::Root { layers, image: "same".into(), mounts: Vec::new() }
    };
    let mut program = lab.command(davit_binary().with_file_name("davit-archiver"));
    let mut archiver = program.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let requests: [Request; 2] = [
        Request::Open { trees: vec![root(from)], spool: None },
        Request::Copy { target: root(to), precedence: Precedence::Image },
    ];
    archiver.stdin.as_ref().unwrap().write_all(&requests.map(|it| encode(&it)).concat()).unwrap();
    loop {
        let (mut length, output) = ([0; 4], archiver.stdout.as_mut().unwrap());
        output.read_exact(&mut length).unwrap();
        let mut message = vec![0; u32::from_be_bytes(length) as usize];
        output.read_exact(&mut message).unwrap();
        match decode(&message).unwrap() {
            Reply::Written(_) => break,
            Reply::Failed(failure) => panic!("{}", failure.message),
            _ => {}
        }
    }
    archiver.wait().unwrap();
}

#[test]
fn random_changes_pass_between_overlays_with_any_options() {
    let lab = Lab::enter();
    let shell = |script: &str| run(lab.command("bash").args(["-ec", script])).ok();
    shell(&format!("mkdir image; cd image; {IMAGE}"));
    for seed in 0..20 {
        let (mut rng, mut before) = (Rng::with_seed(seed), None);
        for round in 0..3 {
            let (name, options) = (format!("{seed}-{round}"), rng.choice(OPTIONS).unwrap());
            shell(&format!("mkdir -p {name}/{{upper,work,root}}"));
            if round > 0 {
                copy(&lab, &format!("{seed}-{}", round - 1), &name);
            }
            shell(&format!(
                "cd {name}; mount -t overlay -o lowerdir=../image,upperdir=upper,workdir=work,{options} none root"
            ));
            let root = lab.path(&name).join("root");
            let differences = before.map(|before| tree::differences(&before, &tree::list(&root))).unwrap_or_default();
            assert!(differences.is_empty(), "seed {seed}, round {round}:\n{}", differences.join("\n"));
            (0..40).for_each(|_| _ = tree::change(&root, &["srv"], &mut rng));
            // A file's number can change once it has left the kernel's cache, and links are told by their numbers.
            shell(&format!(
                "cd {name}; umount root; mount -t overlay -o lowerdir=../image,upperdir=upper,workdir=work,{options} none root"
            ));
            before = Some(tree::list(&root));
            shell(&format!("umount {name}/root"));
        }
    }
}

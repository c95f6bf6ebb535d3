//! `pando cluster`.

use std::io::{BufRead, BufReader};
use std::path::Path;

use itertools::Itertools;
use rustix::process::{Pid, Signal, kill_process};

use crate::process::{Http, Process, free_ports};

fn arguments(port: u16) -> String {
    format!(
        "cluster --http-port {port} --tcp-port {} --interserver-port {} --demo --demo-rows 20000",
        port + 4,
        port + 8
    )
}

/// The process, and what it printed before it was ready.
fn start(folder: &Path, port: u16) -> (Process, String) {
    let mut process = Process::spawn(folder, &arguments(port));
    let lines = BufReader::new(process.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let printed = lines.take_while_inclusive(|line| !line.contains("is ready")).join("\n");
    assert!(printed.contains("is ready"), "{printed}");
    (process, printed)
}

#[test]
fn the_demo_runs_and_its_data_outlasts_a_stop_and_a_crash() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_ports());
    let counts =
        |table: &str| [0, 1, 2, 3].map(|node| Http(port + node).query(&format!("SELECT count() FROM demo.{table}")));
    let (mut first, printed) = start(folder.path(), port);
    assert!(
        printed.contains(&format!("http://127.0.0.1:{port}"))
            && printed.contains("Loading 20000 rows")
            && printed.contains("Chrome")
    );
    assert_eq!(counts("views"), ["20000"; 4]);
    let [a, b, c, d] = counts("views_local");
    assert!(a == b && c == d && a != "0" && c != "0");

    assert!(
        !Process::spawn(folder.path(), &arguments(free_ports())).0.wait().unwrap().success(),
        "the folder is in use"
    );
    kill_process(Pid::from_child(&first.0), Signal::TERM).unwrap();
    assert!(first.0.wait().unwrap().success());

    let (second, printed) = start(folder.path(), port);
    assert!(!printed.contains("Loading"));
    Http(port + 3).query("INSERT INTO demo.views (site_id) VALUES (1), (2), (3)");
    drop(second);

    let _third = start(folder.path(), port);
    assert_eq!(counts("views"), ["20003"; 4]);
}

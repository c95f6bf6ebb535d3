//! Debian's ZooKeeper, standalone, on loopback.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use pando_coordination::ZooKeeperConfig;
use tempfile::TempDir;

pub struct Server {
    folder: TempDir,
    port: u16,
    process: Option<Child>,
}

impl Server {
    pub fn new() -> Server {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let folder = tempfile::tempdir().unwrap();
        let settings = "tickTime=250\ndataDir=data\nclientPortAddress=127.0.0.1\nadmin.enableServer=false";
        std::fs::write(folder.path().join("zoo.cfg"), format!("{settings}\nclientPort={port}\n")).unwrap();
        Server { folder, port, process: None }
    }

    pub fn config(&self) -> ZooKeeperConfig {
        let hosts = vec![format!("127.0.0.1:{}", self.port)];
        ZooKeeperConfig { hosts, session_timeout: Duration::from_secs(4), ..Default::default() }
    }

    pub fn start(&mut self) {
        let main = "org.apache.zookeeper.server.ZooKeeperServerMain";
        let mut java = Command::new("java");
        java.args(["-cp", "/usr/share/java/zookeeper.jar", main, "zoo.cfg"]).current_dir(&self.folder);
        let process = java.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        self.process = Some(process.expect("these tests need Debian's zookeeper package"));
    }

    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

mod config;
mod ddl;
mod machine;
mod topology;

use pando_cluster::Config;
use pando_types::Result;
use tempfile::TempDir;

const BASE: &str = "<path>data</path><tcp_port>9000</tcp_port><users><default><password/></default></users>";

/// A folder of configuration files.
struct Files(TempDir);

impl Files {
    fn with(config: &str) -> Self {
        Self(TempDir::new().unwrap()).and("config.xml", &format!("{BASE}{config}"))
    }

    fn and(self, name: &str, xml: &str) -> Self {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("<yandex>\n{xml}</yandex>")).unwrap();
        self
    }

    fn load(&self) -> Result<Config> {
        Config::load(&self.0.path().join("config.xml"))
    }

    fn mistake(&self) -> String {
        self.load().err().expect("the configuration is refused").message
    }
}

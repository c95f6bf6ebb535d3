//! The flags that say which server a command talks to, and as whom.

use std::path::PathBuf;

use pando_cluster::{Address, Replica, Tls, dial};
use pando_formats::protocol::{Client, Login};
use pando_types::{Result, error, fail};

#[derive(clap::Args, Clone)]
pub struct Connection {
    #[arg(long, short, env = "CLICKHOUSE_HOST", default_value = "localhost")]
    host: String,
    /// The native protocol's port: 9000, or 9440 with --secure.
    #[arg(long)]
    port: Option<u16>,
    /// Connects with TLS, and trusts the system's authorities.
    #[arg(long, short)]
    secure: bool,
    #[arg(long, short, env = "CLICKHOUSE_USER", default_value = "default")]
    user: String,
    /// Without a value, it is asked for.
    #[arg(long, env = "CLICKHOUSE_PASSWORD", hide_env_values = true)]
    password: Option<Option<String>>,
    /// Asks for the password.
    #[arg(long)]
    ask_password: bool,
    /// With --secure, also trusts the authorities in this PEM file.
    #[arg(long, value_name = "FILE", requires = "secure")]
    ca_file: Option<PathBuf>,
    /// With --secure, does not check who the server is.
    #[arg(long, requires = "secure")]
    accept_invalid_certificate: bool,
    /// Whether rows travel compressed.
    #[arg(long, default_value = "1", action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new())]
    compression: bool,
}

impl Connection {
    /// Reads the password from the terminal, if the flags ask for that.
    pub fn ask_for_password(&mut self) -> Result<()> {
        if self.ask_password || self.password == Some(None) {
            let terminal = console::Term::stderr();
            if !terminal.is_term() {
                fail!(BAD_ARGUMENTS, "There is no terminal to ask for the password on. Set CLICKHOUSE_PASSWORD");
            }
            terminal.write_str(&format!("Password for {}: ", self.user))?;
            self.password = Some(Some(terminal.read_secure_line()?));
        }
        Ok(())
    }

    /// An empty `database` is the user's default.
    pub async fn open_in(&self, database: String) -> Result<Client> {
        let port = self.port.unwrap_or(if self.secure { Replica::SECURE_PORT } else { Replica::PORT });
        let address = Address { host: self.host.clone(), port };
        let tls = self.secure.then(|| Tls::system_client(self.ca_file.as_deref(), self.accept_invalid_certificate));
        let transport = dial(address.clone(), tls.transpose()?).await;
        let transport = transport.map_err(|cause| error!(NETWORK_ERROR, "Cannot connect to {address}: {cause}"))?;
        let password = self.password.clone().flatten().unwrap_or_default();
        Client::connect(transport, Login { user: self.user.clone(), password, database }, self.compression).await
    }

    pub async fn open(mut self) -> Result<Client> {
        self.ask_for_password()?;
        self.open_in(String::new()).await
    }
}

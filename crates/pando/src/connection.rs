//! The flags that say which server a command talks to, and as whom.

use pando_cluster::{Address, Replica, Tls, dial};
use pando_formats::protocol::{Client, Login};
use pando_types::{Result, error};

#[derive(clap::Args, Clone)]
pub struct Connection {
    #[arg(long, short, default_value = "localhost")]
    host: String,
    /// The native protocol's port: 9000, or 9440 with --secure.
    #[arg(long)]
    port: Option<u16>,
    /// Connects with TLS, and trusts the system's authorities.
    #[arg(long, short)]
    secure: bool,
    #[arg(long, short, env = "CLICKHOUSE_USER", default_value = "default")]
    user: String,
    #[arg(long, env = "CLICKHOUSE_PASSWORD", hide_env_values = true, default_value = "")]
    password: String,
}

impl Connection {
    pub async fn open(&self) -> Result<Client> {
        let port = self.port.unwrap_or(if self.secure { Replica::SECURE_PORT } else { Replica::PORT });
        let address = Address { host: self.host.clone(), port };
        let transport = dial(address.clone(), self.secure.then(Tls::system_client).transpose()?).await;
        let transport = transport.map_err(|cause| error!(NETWORK_ERROR, "Cannot connect to {address}: {cause}"))?;
        let login = Login { user: self.user.clone(), password: self.password.clone(), database: String::new() };
        Client::connect(transport, login, true).await
    }
}

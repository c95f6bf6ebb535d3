//! A client of the native protocol, which runs one statement at a time on a Pando or ClickHouse server.

use std::pin::Pin;

use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use pando_types::{Error, Field, Result, Settings, error, fail};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::{Block, ClientPacket, Link, Method, Packet, Query, QuerySetting, REVISION, ServerPacket};

#[derive(Clone, Default)]
pub struct Login {
    pub user: String,
    pub password: String,
    /// Empty for the user's default.
    pub database: String,
}

impl std::fmt::Debug for Login {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Login({})", self.user)
    }
}

/// What a server says of itself.
#[derive(Clone, Debug, Default)]
pub struct Server {
    pub name: String,
    pub version: [u64; 3],
    pub zone: String,
    pub display_name: String,
}

/// Dropping it, or the stream of its result, closes the connection, which cancels the statement.
pub struct Client {
    pub server: Server,
    packets: BoxStream<'static, Result<ServerPacket>>,
    output: Pin<Box<dyn AsyncWrite + Send>>,
    link: Link,
}

impl Client {
    pub async fn connect(
        transport: impl AsyncRead + AsyncWrite + Send + 'static,
        login: Login,
        compression: bool,
    ) -> Result<Self> {
        let (input, output) = tokio::io::split(transport);
        let link = Link { compression: compression.then_some(Method::Lz4), ..Link::default() };
        let packets = ServerPacket::stream(input, link);
        let mut client = Self { server: Server::default(), packets, output: Box::pin(output), link };
        client.send(&[ClientPacket::Hello { login, revision: REVISION }]).await?;
        let ServerPacket::Hello { name, version, revision, zone, display_name } = client.receive().await? else {
            fail!(UNEXPECTED_PACKET_FROM_SERVER, "The server did not greet the client");
        };
        (client.link.revision, client.server) = (revision, Server { name, version, zone, display_name });
        let mut addendum = Vec::new();
        ClientPacket::write_addendum(&client.link, &mut addendum);
        client.output.write_all(&addendum).await?;
        Ok(client)
    }

    /// The result's columns and rows. A statement without a result gives no columns. Settings that the server does not
    /// know are ignored.
    pub async fn query(
        mut self,
        sql: &str,
        settings: &Settings,
    ) -> Result<(Vec<Field>, BoxStream<'static, Result<RecordBatch>>)> {
        let Some(header) = self.start(sql, settings).await? else { return Ok((Vec::new(), stream::empty().boxed())) };
        let fields = header.fields.clone();
        let rest = stream::try_unfold(self, |mut client| async {
            Ok(client.next_block().await?.map(|block| (block, client)))
        });
        let blocks =
            stream::iter([Ok::<_, Error>(header)]).chain(rest).try_filter(|block| std::future::ready(block.rows() > 0));
        Ok((fields, blocks.map(|block| block?.into_batch()).boxed()))
    }

    /// Begins an insert whose `sql` ends where its rows would begin: `INSERT INTO t (a, b) VALUES`.
    pub async fn begin_insert(&mut self, sql: &str, settings: &Settings) -> Result<()> {
        let header = self.start(sql, settings).await?;
        header.map(drop).ok_or_else(|| error!(UNEXPECTED_PACKET_FROM_SERVER, "The server did not ask for rows"))
    }

    pub async fn send_rows(&mut self, fields: &[Field], batch: &RecordBatch) -> Result<()> {
        self.send(&[ClientPacket::Data(String::new(), Block::of(fields, batch))]).await?;
        // The server answers each block, and would stop reading if nobody took its answers.
        while let Some(packet) = futures::FutureExt::now_or_never(self.receive()) {
            packet?;
        }
        Ok(())
    }

    /// Without this, Pando stores none of the rows.
    pub async fn end_insert(&mut self) -> Result<()> {
        self.send(&[ClientPacket::Data(String::new(), Block::default())]).await?;
        while self.next_block().await?.is_some() {}
        Ok(())
    }

    /// Sends a statement, for a caller that takes the packets of the reply itself.
    pub async fn begin(&mut self, query: Query) -> Result<()> {
        let query = Query { compressed: self.link.compression.is_some(), ..query };
        self.send(&[ClientPacket::Query(query), ClientPacket::Data(String::new(), Block::default())]).await
    }

    async fn start(&mut self, sql: &str, settings: &Settings) -> Result<Option<Block>> {
        let setting = |(name, value): (&str, &str)| QuerySetting {
            name: name.to_owned(),
            value: value.to_owned(),
            important: false,
        };
        let settings = settings.changed().map(setting).collect();
        self.begin(Query { text: sql.into(), settings, ..Query::default() }).await?;
        self.next_block().await
    }

    pub async fn send(&mut self, packets: &[ClientPacket]) -> Result<()> {
        let mut bytes = Vec::new();
        packets.iter().try_for_each(|packet| packet.write(&self.link, &mut bytes))?;
        self.output.write_all(&bytes).await?;
        Ok(self.output.flush().await?)
    }

    /// An exception from the server is the error.
    pub async fn receive(&mut self) -> Result<ServerPacket> {
        match self.packets.try_next().await? {
            Some(ServerPacket::Exception(error)) => Err(error),
            Some(packet) => Ok(packet),
            None => fail!(NETWORK_ERROR, "The server closed the connection"),
        }
    }

    async fn next_block(&mut self) -> Result<Option<Block>> {
        loop {
            match self.receive().await? {
                ServerPacket::Data(block) => return Ok(Some(block)),
                ServerPacket::EndOfStream => return Ok(None),
                _ => {}
            }
        }
    }
}

//! Prints the changes of `shop`: `cargo run --example consumer mysql://repl:secret@127.0.0.1:3307`.

use mysql_async::prelude::Queryable;

pub async fn consume(url: &str, handle: impl Fn(&str)) -> mysql_async::Result<()> {
    let mut hub = mysql_async::Conn::from_url(url).await?;
    hub.query_drop("CREATE SUBSCRIPTION IF NOT EXISTS shop TABLES 'shop.*' FROM EARLIEST").await?;
    loop {
        let rows: Vec<(u64, String, String)> = hub.query("FETCH 1000 FROM shop WAIT 5").await?;
        rows.iter().for_each(|(_batch, _gtid, change)| handle(change));
        if let Some((batch, ..)) = rows.first() {
            hub.query_drop(format!("ACK shop BATCH {batch}")).await?;
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let url = std::env::args().nth(1).ok_or_else(|| anyhow::anyhow!("give the hub's URL"))?;
    Ok(consume(&url, |change| println!("{change}")).await?)
}

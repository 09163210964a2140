//! The `redis` crate's async connection, itself on aeloop.

use aeloop::compat::ThreadBound;
use aeloop::net::TcpStream;
use aeloop_interop::{payload, redis_client};
use futures::FutureExt;
use futures::future::try_join_all;
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, RedisConnectionInfo};
use tokio_util::compat::FuturesAsyncReadCompatExt;

use crate::common::{MIB, panic_text};
use crate::runner::run;
use crate::server::Kv;

#[test]
fn tasks_share_one_connection_and_each_gets_its_own_reply() {
    let kv = Kv::start(&[]);
    let address = kv.address.clone();
    run(async move |el| {
        let mut connection = redis_client::connect(&address).await?;
        let () = connection.set("count", 0).await?;
        let tasks = (0..100).map(|seed| {
            let mut connection = connection.clone();
            el.spawn(async move {
                let () = connection.set(seed, payload(seed, 100)).await.unwrap();
                let value: Vec<u8> = connection.get(seed).await.unwrap();
                assert_eq!(value, payload(seed, 100));
                connection.incr("count", 1).await.unwrap()
            })
        });
        let mut counts: Vec<u32> = try_join_all(tasks).await?;
        counts.sort_unstable();
        assert!(counts.into_iter().eq(1..=100));
        Ok(())
    });
}

#[test]
fn a_pipeline_carries_a_large_value_and_an_error_spares_the_connection() {
    let kv = Kv::start(&[]);
    let address = kv.address.clone();
    run(async move |_| {
        let mut connection = redis_client::connect(&address).await?;
        let value = payload(8, 4 * MIB);
        let mut pipeline = redis::pipe();
        pipeline.set("large", &value).ignore().get("large").get("missing");
        let replies: (Vec<u8>, Option<String>) = pipeline.query_async(&mut connection).await?;
        assert!(replies == (value, None));

        let error = connection.incr::<_, _, i64>("large", 1).await.unwrap_err();
        assert_eq!(error.code(), Some("ERR"));
        assert_eq!(connection.ping::<String>().await?, "PONG");
        Ok(())
    });
}

#[test]
fn the_default_response_timeout_needs_tokio() {
    let kv = Kv::start(&[]);
    let address = kv.address.clone();
    run(async move |_| {
        let stream = ThreadBound::new(TcpStream::connect(address.as_str()).await?).compat();
        let settings = RedisConnectionInfo::default();
        let (mut connection, _driver) = MultiplexedConnection::new(&settings, stream).await?;
        let message = panic_text(|| drop(connection.ping::<String>().now_or_never()));
        assert!(message.contains("Tokio 1.x runtime"), "{message}");
        Ok(())
    });
}

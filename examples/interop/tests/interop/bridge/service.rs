//! The service of `src/bin/service.rs`, and PostgreSQL.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use aeloop::net::{TcpListener, TcpStream};
use aeloop_interop::{Result, service};
use hyper::StatusCode;
use sqlx::PgPool;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

use super::{bridged, database_url};
use crate::common::{LATE, ms};
use crate::listen;

const SERVICE: &str = env!("CARGO_BIN_EXE_service");

async fn visit(address: String, name: String) -> Result<(StatusCode, String)> {
    let http = reqwest::Client::builder().no_proxy().build()?;
    let response = http.post(format!("http://{address}/visits/{name}")).send().await?;
    Ok((response.status(), response.text().await?))
}

/// Takes the service's call to the greeter, and leaves the answer to the caller.
async fn take_call(greeter: &TcpListener) -> Result<TcpStream> {
    let mut lines = tokio::io::BufReader::new(greeter.accept().await?.0).lines();
    while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
    Ok(lines.into_inner().into_inner())
}

async fn answer(mut call: TcpStream, status: &str) -> Result {
    let reply = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 2\r\n\r\nhi");
    Ok(call.write_all(reply.as_bytes()).await?)
}

#[test]
fn the_service_counts_visits_and_finishes_one_in_flight_after_sigterm() {
    let Some(url) = database_url() else { return };
    bridged(async move |el| {
        let (greeter, greeter_address) = listen()?;
        let mut command = Command::new(SERVICE);
        command.args(["127.0.0.1:0", &format!("http://{greeter_address}/")]);
        let child = command.env("AELOOP_DATABASE_URL", &url).stdout(Stdio::piped()).spawn()?;
        let mut child =
            scopeguard::guard(child, |mut child: Child| _ = (child.kill(), child.wait()));
        let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
        let address = output.next().ok_or("it did not start")??.replace("listening on ", "");
        let name = format!("o'neil;--{}", fastrand::u64(..));

        let first = el.spawn(visit(address.clone(), name.clone()));
        answer(take_call(&greeter).await?, "200 OK").await?;
        assert_eq!(first.await??, (StatusCode::OK, format!("hi, {name}: visit 1\n")));

        let in_flight = el.spawn(visit(address.clone(), name.clone()));
        let call = take_call(&greeter).await?;
        let terminate = ["-c", r#"kill -TERM "$0""#, &child.id().to_string()];
        assert!(Command::new("sh").args(terminate).status()?.success());
        while TcpStream::connect(address.as_str()).await.is_ok() {
            aeloop::time::sleep(ms(5)).await;
        }
        assert!(child.try_wait()?.is_none() && !in_flight.is_finished());
        answer(call, "200 OK").await?;
        assert_eq!(in_flight.await??, (StatusCode::OK, format!("hi, {name}: visit 2\n")));

        while child.try_wait()?.is_none() {
            aeloop::time::sleep(ms(5)).await;
        }
        assert!(child.wait()?.success());
        assert_eq!(output.next().unwrap()?, "stopped");
        Ok(())
    });
}

#[test]
fn without_a_database_the_service_says_what_it_needs() {
    let output = Command::new(SERVICE).env_remove("AELOOP_DATABASE_URL").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("set AELOOP_DATABASE_URL"));
}

#[test]
fn a_silent_greeter_a_failing_one_and_a_bad_name_each_get_their_status() {
    bridged(async |el| {
        // None of these requests gets as far as the database.
        let (_no_database, database_address) = listen()?;
        let database = PgPool::connect_lazy(&format!("postgres://{database_address}"))?;
        let start = |timeout| -> Result<_> {
            let ((listener, address), (greeter, greeter_address)) = (listen()?, listen()?);
            let app = service::app(database.clone(), &format!("http://{greeter_address}"), timeout);
            tokio::spawn(axum::serve(aeloop::compat::axum::listener(listener), app?).into_future());
            Ok((address.to_string(), greeter))
        };

        let (address, _silent) = start(ms(20))?;
        assert_eq!(visit(address, "a".into()).await?.0, StatusCode::GATEWAY_TIMEOUT);

        let (address, greeter) = start(LATE)?;
        assert_eq!(visit(address.clone(), "a%00".into()).await?.0, StatusCode::BAD_REQUEST);
        let failing = el.spawn(visit(address, "a".into()));
        answer(take_call(&greeter).await?, "500 Oops").await?;
        assert_eq!(failing.await??, (StatusCode::BAD_GATEWAY, "the greeter failed\n".into()));
        Ok(())
    });
}

#[test]
fn connect_raw_takes_a_stream_as_it_is_and_needs_no_tokio_runtime() {
    let Some(url) = database_url() else { return };
    crate::run(async move |el| {
        let address = url.parse::<reqwest::Url>()?.socket_addrs(|| Some(5432))?[0];
        let (config, stream) =
            (url.parse::<tokio_postgres::Config>()?, TcpStream::connect(address));
        let (client, connection) = config.connect_raw(stream.await?, tokio_postgres::NoTls).await?;
        let connection = el.spawn(connection);
        assert_eq!(client.query_one("SELECT $1::int + 1", &[&41]).await?.get::<_, i32>(0), 42);
        drop(client);
        Ok(connection.await??)
    });
}

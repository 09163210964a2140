//! Sends one file to each client: an HTTP header through the stream's buffer, and then the body
//! with `sendfile`, so that its bytes never enter this process.
//!
//! ```sh
//! cargo run --example file_server -- README.md 127.0.0.1:8080
//! curl http://127.0.0.1:8080/
//! ```
//!
//! `sendfile` blocks the loop while it reads from a disk, so this suits files that are cached.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::rc::Rc;

use aeloop::Limits;
use aeloop::net::{TcpListener, TcpStream};
use aeloop::task::yield_now;
use futures::AsyncWriteExt;

/// The most that one connection sends before the others get a turn.
const PIECE: u64 = 1 << 20;
const LONGEST_HEADER: usize = 64 << 10;

fn main() -> io::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let usage = || io::Error::new(ErrorKind::InvalidInput, "usage: file_server FILE [ADDRESS]");
    let path: Rc<Path> = Path::new(&arguments.next().ok_or_else(usage)?).into();
    let address = arguments.next().unwrap_or_else(|| "127.0.0.1:8080".to_owned());
    // A wrong path should stop the server now, and not each of its clients later.
    open(&path)?;

    let el = aeloop::EventLoop::new()?;
    TcpListener::bind(address)?.on_accept(move |el, stream, peer| {
        let path = Rc::clone(&path);
        el.spawn(async move {
            if let Err(error) = serve(stream, &path).await {
                eprintln!("{peer}: {error}");
            }
        });
    })?;
    el.run()
}

/// A directory opens too, but cannot be sent. Opening a named pipe would block the loop.
fn open(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        let message = format!("{} is not a regular file", path.display());
        return Err(io::Error::new(ErrorKind::InvalidInput, message));
    }
    File::open(path)
}

pub async fn serve(mut stream: TcpStream, path: &Path) -> io::Result<()> {
    stream.writer().set_limits(Limits::new().input(LONGEST_HEADER));
    let mut wants_body = true;
    // Every request names the same file, so only its method and the end of its header matter.
    let skip_request = |input: &[u8]| {
        wants_body = !input.trim_ascii_start().starts_with(b"HEAD ");
        Ok(header_length(input))
    };
    if stream.consume_with(skip_request).await? == 0 {
        return Ok(());
    }
    let file = open(path)?;
    let length = file.metadata()?.len();
    let header =
        format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n");
    stream.write_all(header.as_bytes()).await?;

    let mut offset = 0;
    while wants_body && offset < length {
        let count = (length - offset).min(PIECE) as usize;
        // `write_with` sends the header first, and waits whenever the socket is full.
        match stream.write_with(|socket| send_file(socket, &file, offset, count)).await? {
            0 => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the file has shrunk")),
            sent => offset += sent as u64,
        }
        yield_now().await;
    }
    Ok(())
}

/// The length up to the empty line that ends the header, or 0 if that has yet to come. People who
/// type a request end its lines with LF alone.
fn header_length(input: &[u8]) -> usize {
    let mut length = input.len() - input.trim_ascii_start().len();
    for line in input[length..].split_inclusive(|&byte| byte == b'\n') {
        length += line.len();
        if matches!(line, b"\n" | b"\r\n") {
            return length;
        }
    }
    0
}

#[cfg(target_os = "linux")]
fn send_file(
    socket: BorrowedFd<'_>,
    file: &File,
    mut offset: u64,
    count: usize,
) -> io::Result<usize> {
    Ok(rustix::fs::sendfile(socket, file, Some(&mut offset), count)?)
}

/// Each of the other systems has a `sendfile` of its own shape, or none, so there this copies.
#[cfg(not(target_os = "linux"))]
fn send_file(socket: BorrowedFd<'_>, file: &File, offset: u64, count: usize) -> io::Result<usize> {
    let mut buffer = vec![0; count.min(64 << 10)];
    let length = rustix::io::pread(file, &mut buffer[..], offset)?;
    Ok(rustix::io::write(socket, &buffer[..length])?)
}

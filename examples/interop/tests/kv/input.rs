//! How requests may arrive, and what happens to bad ones.

use std::io::Write;

use redis::{Commands, InfoDict};

use crate::common::{MIB, pattern};
use crate::server::{Kv, expect, read_to_close};

#[test]
fn keys_and_values_are_binary_safe() {
    let kv = Kv::start(&[]);
    let (mut client, key, value) = (kv.client(), b"\0\r\n\xff", pattern(20 * MIB));
    let () = client.set(key, &value).unwrap();
    assert!(client.get::<_, Vec<u8>>(key).unwrap() == value);
}

#[test]
fn typed_input_may_have_any_case_spacing_and_line_end() {
    let kv = Kv::start(&[]);
    let typed = "\n  sEt \t a  \"x y\\x21\\n\" nx \r\n\r\nget a\necho 'it\\'s'\n*0\r\nPing\r\n";
    assert_eq!(kv.ask(typed), "+OK\r\n$5\r\nx y!\n\r\n$4\r\nit's\r\n+PONG\r\n");
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time() {
    let kv = Kv::start(&[]);
    let (mut socket, mut other) = (kv.send(""), kv.client());
    for byte in "*2\r\n$4\r\nECHO\r\n$2\r\nhi\r\nPING\n".bytes() {
        socket.write_all(&[byte]).unwrap();
        let () = other.ping().unwrap();
    }
    expect(&socket, "$2\r\nhi\r\n+PONG\r\n");
}

#[test]
fn a_pipeline_takes_one_send_and_no_control_call() {
    let kv = Kv::start(&[]);
    let mut client = kv.client();
    let count = |client: &mut redis::Connection| {
        let info: InfoDict = redis::cmd("INFO").query(client).unwrap();
        ["writes", "sends", "control_calls"].map(|field| info.get::<u64>(field).unwrap())
    };
    let [writes, sends, control_calls] = count(&mut client);
    let mut pipeline = redis::pipe();
    (0..16).for_each(|key| _ = pipeline.set(key, key));
    (0..10).for_each(|_| pipeline.exec(&mut client).unwrap());
    // The first INFO's own reply is the odd one.
    assert_eq!(count(&mut client), [writes + 161, sends + 11, control_calls]);
}

#[test]
fn a_client_may_send_a_long_pipeline_before_it_reads() {
    let kv = Kv::start(&[]);
    let (value, mut pipeline) = (pattern(64 << 10), redis::pipe());
    (0..500).for_each(|_| _ = pipeline.cmd("ECHO").arg(&value));
    let replies: Vec<Vec<u8>> = pipeline.query(&mut kv.client()).unwrap();
    assert!(replies == vec![value; 500]);
}

#[test]
fn a_client_that_half_closes_gets_its_whole_reply() {
    let kv = Kv::start(&[]);
    let value = "x".repeat(20 * MIB);
    let () = kv.client().set("large", &value).unwrap();
    assert!(kv.ask("GET large\r\n") == format!("${}\r\n{value}\r\n", value.len()));
}

#[test]
fn a_clients_text_cannot_break_out_of_an_error() {
    let kv = Kv::start(&[]);
    assert_eq!(
        kv.ask("\"a\\r\\n+OK\" \"b\\n:1\"\n"),
        "-ERR unknown command 'a  +OK', with args beginning with: 'b :1' \r\n"
    );
}

#[test]
fn a_bad_request_gets_an_error_and_a_close_after_the_replies_before_it() {
    let kv = Kv::start(&[]);
    for (request, cause) in [
        ("*x\r\n", "invalid multibulk length"),
        ("*1048577\r\n", "invalid multibulk length: the limit is 1048576"),
        (&format!("*{}", "1".repeat(30)), "invalid multibulk length"),
        ("*1\r\n\r\n", "expected '$', got '\\r'"),
        ("*1\r\n$-1\r\n", "invalid bulk length"),
        ("*1\r\n$9223372036854775807\r\n", "a request may have 536870912 bytes"),
        ("*1\r\n$2\r\nPING\r\n", "longer than its declared length"),
        ("ECHO \"open\r\n", "unbalanced quotes"),
        (&"a".repeat(MIB), "too big inline request"),
    ] {
        let replies = read_to_close(kv.send(format!("PING\r\n{request}")));
        assert!(replies.starts_with("+PONG\r\n-ERR Protocol error: "), "{replies}");
        assert!(replies.contains(cause) && replies.lines().count() == 2, "{replies}");
    }
}

#[test]
fn input_that_ends_inside_a_request_gets_an_error() {
    let kv = Kv::start(&[]);
    let error = "-ERR Protocol error: the input ended inside a request\r\n";
    assert_eq!(kv.ask("PING\nSET a 1"), format!("+PONG\r\n{error}"));
    assert_eq!(kv.ask("DBSIZE\n "), ":0\r\n");
}

#[test]
fn the_body_of_an_http_request_does_not_run() {
    let kv = Kv::start(&[]);
    assert_eq!(kv.ask("POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET a 1\r\n"), "");
    assert_eq!(kv.ask("DBSIZE\n"), ":0\r\n");
}

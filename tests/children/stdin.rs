//! Standard input of every kind.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::{ptr, thread};

use aeloop::io::stdin;
use aeloop::time::timeout;
use aeloop::{EventLoop, Handle};
use futures::AsyncReadExt;
use futures::future::join;
use rustix::fs::{MemfdFlags, OFlags, fcntl_getfl, memfd_create};

use crate::common::{MIB, assert_sleeps, each_loop, in_child_process, ms, pattern, refuse};
use crate::support::count;

fn test(body: fn(EventLoop)) {
    in_child_process(|| each_loop(body));
}

fn set_stdin(input: impl AsFd) {
    rustix::stdio::dup2_stdin(input).unwrap();
}

fn is_blocking() -> bool {
    !fcntl_getfl(io::stdin()).unwrap().contains(OFlags::NONBLOCK)
}

/// The program's side of a new terminal, and the keyboard.
fn terminal() -> (OwnedFd, File) {
    let (mut master, mut slave) = (0, 0);
    // SAFETY: the name and settings may be null, and success yields two descriptors of our own.
    unsafe {
        let (name, settings, size) = (ptr::null_mut(), ptr::null(), ptr::null());
        assert_eq!(libc::openpty(&raw mut master, &raw mut slave, name, settings, size), 0);
        (OwnedFd::from_raw_fd(slave), File::from_raw_fd(master))
    }
}

/// A terminal, a pipe and a socket, each with its other end.
fn streams() -> [(OwnedFd, File); 3] {
    let ((reader, writer), (ours, theirs)) = (io::pipe().unwrap(), UnixStream::pair().unwrap());
    let file = |fd: OwnedFd| File::from(fd);
    [terminal(), (reader.into(), file(writer.into())), (ours.into(), file(theirs.into()))]
}

fn read_all(el: &Handle) -> Vec<u8> {
    let mut bytes = Vec::new();
    el.block_on(stdin().read_to_end(&mut bytes)).unwrap();
    bytes
}

#[test]
fn a_read_waits_on_the_loop_and_giving_it_up_loses_nothing() {
    test(|el| {
        for (input, mut other_end) in streams() {
            set_stdin(&input);
            let (mut reader, mut bytes, threads) = (stdin(), [0; 16], count("task"));
            assert_eq!(el.block_on(reader.read(&mut [])).unwrap(), 0);
            assert!(el.block_on(timeout(ms(5), reader.read(&mut bytes))).is_err());
            assert!(is_blocking() && count("task") <= threads);
            el.run().unwrap();

            other_end.write_all(b"one\n").unwrap();
            assert_sleeps(&el);
            el.block_on(reader.read_exact(&mut bytes[..2])).unwrap();
            drop(reader);
            let (mut reader, type_more) = (stdin(), async { other_end.write_all(b"two\n") });
            el.block_on(join(reader.read_exact(&mut bytes[2..8]), type_more)).0.unwrap();
            assert_eq!(&bytes[..8], b"one\ntwo\n");

            // Ctrl-D ends a terminal's input, and a close the others'.
            let _open = rustix::termios::isatty(&input).then(|| {
                other_end.write_all(b"\x04").unwrap();
                other_end.try_clone()
            });
            drop(other_end);
            assert_eq!(el.block_on(reader.read(&mut bytes)).unwrap(), 0);
            assert!(is_blocking());
        }
    });
}

#[test]
fn of_two_readers_woken_for_one_line_the_loser_waits_again() {
    test(|el| {
        for (input, mut other_end) in streams() {
            set_stdin(input);
            let read = || el.spawn(async { stdin().read(&mut [0; 16]).await.unwrap() });
            let readers = [read(), read()];
            el.run_until_idle().unwrap();
            other_end.write_all(b"a\n").unwrap();
            let (length, _, rest) = el.block_on(futures::future::select_all(readers));
            assert_sleeps(&el);
            other_end.write_all(b"bc\n").unwrap();
            let second = el.block_on(rest.into_iter().next().unwrap());
            assert_eq!((length.unwrap(), second.unwrap()), (2, 3));
        }
    });
}

/// macOS's kqueue refuses `/dev/tty` with `EINVAL`, as epoll is made to here.
#[test]
fn a_terminal_that_the_poller_refuses_is_read_all_the_same() {
    test(|el| {
        let (input, mut keyboard) = terminal();
        set_stdin(input);
        // mio's poll(2) selector has no call to refuse.
        if cfg!(mio_unsupported_force_poll_poll) || !refuse(libc::SYS_epoll_ctl, libc::EINVAL) {
            return;
        }
        let (mut reader, mut bytes) = (stdin(), [0; 16]);
        for (typed, expected) in [(&b"one\n"[..], &b"one\n"[..]), (b"\x04", b"")] {
            let type_later = async {
                aeloop::time::sleep(ms(50)).await;
                keyboard.write_all(typed).unwrap();
            };
            let length = el.block_on(join(reader.read(&mut bytes), type_later)).0.unwrap();
            assert_eq!(&bytes[..length], expected);
        }
        assert!(el.stats().turns < 100 && is_blocking());

        // A read that was given up does not keep the loop running, or outlive it.
        assert!(el.block_on(timeout(ms(5), reader.read(&mut bytes))).is_err());
        el.run().unwrap();
        drop(el);
        futures::executor::block_on(reader.read(&mut bytes)).unwrap_err();
    });
}

#[test]
fn a_named_pipe_ends_when_its_last_writer_closes() {
    test(|el| {
        let path = std::env::temp_dir().join(format!("aeloop-fifo-{}", std::process::id()));
        rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
        // Opened for both, it does not wait for the other end.
        let mut writer = File::options().read(true).write(true).open(&path).unwrap();
        set_stdin(File::open(&path).unwrap());
        std::fs::remove_file(path).unwrap();
        writer.write_all(b"last").unwrap();
        crate::common::after(&el, ms(10), move |_| drop(writer));
        assert_eq!(read_all(&el), b"last");
    });
}

#[test]
fn a_reader_keeps_its_file_when_descriptor_0_is_replaced() {
    test(|el| {
        let ((old, mut old_writer), (new, mut new_writer)) =
            (io::pipe().unwrap(), io::pipe().unwrap());
        old_writer.write_all(b"ab").unwrap();
        new_writer.write_all(b"c").unwrap();
        let next_byte = |reader: &mut aeloop::io::Stdin| {
            let mut byte = [0];
            el.block_on(reader.read_exact(&mut byte)).unwrap();
            byte[0]
        };
        set_stdin(old);
        let mut reader = stdin();
        assert_eq!(next_byte(&mut reader), b'a');
        set_stdin(new);
        assert_eq!([next_byte(&mut reader), next_byte(&mut stdin())], *b"bc");
    });
}

#[test]
fn a_task_that_retries_a_read_with_no_descriptor_left_yields() {
    test(|el| {
        let limit = crate::support::limit_descriptors(Some(3));
        let retries = async {
            for _ in 0..300 {
                stdin().read(&mut [0]).await.unwrap_err();
            }
        };
        let turns = crate::common::turns_during(&el, || el.block_on(retries));
        crate::support::limit_descriptors(limit);
        assert!(turns > 1);
    });
}

/// In this mode a terminal is readable with one byte, while a blocking read waits for more.
#[test]
fn a_terminal_that_is_ready_and_would_block_does_not_hold_the_loop() {
    use std::os::fd::AsRawFd;
    test(|el| {
        let (input, mut keyboard) = terminal();
        // SAFETY: the descriptor is open, all zeros is a valid `termios`, and each call uses
        // only that. rustix's way takes an ioctl that qemu-user lacks.
        unsafe {
            let mut settings = std::mem::zeroed();
            assert_eq!(libc::tcgetattr(input.as_raw_fd(), &mut settings), 0);
            libc::cfmakeraw(&mut settings);
            (settings.c_cc[libc::VMIN], settings.c_cc[libc::VTIME]) = (8, u8::MAX);
            assert_eq!(libc::tcsetattr(input.as_raw_fd(), libc::TCSANOW, &settings), 0);
        }
        set_stdin(input);
        // Each blocking read would take 25 s, and so pass the time limit.
        for _ in 0..3 {
            keyboard.write_all(b"x").unwrap();
            assert_eq!(el.block_on(stdin().read(&mut [0; 16])).unwrap(), 1);
        }
    });
}

#[test]
fn a_file_is_read_from_its_offset_and_empty_inputs_end_at_once() {
    test(|el| {
        let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC).unwrap());
        file.write_all(&pattern(MIB)).and_then(|()| file.rewind()).unwrap();
        file.read_exact(&mut [0; 10]).unwrap();
        set_stdin(file);
        assert!(read_all(&el) == pattern(MIB)[10..]);

        let write_only = File::options().write(true).open("/dev/null");
        for null in [File::open("/dev/null"), write_only] {
            set_stdin(null.unwrap());
            assert!(read_all(&el).is_empty() && is_blocking());
        }
        set_stdin(File::open("/").unwrap());
        let error = el.block_on(stdin().read(&mut [0])).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::IsADirectory);
    });
}

#[test]
fn a_pipe_is_read_whole_whether_or_not_its_writer_has_gone() {
    test(|el| {
        for length in [100, MIB] {
            let (reader, mut writer) = io::pipe().unwrap();
            set_stdin(reader);
            let writing = thread::spawn(move || writer.write_all(&pattern(length)).unwrap());
            if length < MIB {
                writing.join().unwrap();
            }
            assert!(read_all(&el) == pattern(length));
        }
    });
}

#[test]
fn endless_input_lets_timers_run_and_silent_input_lets_the_loop_go() {
    test(|el| {
        set_stdin(File::open("/dev/zero").unwrap());
        let mut nowhere = futures::io::sink();
        assert!(el.block_on(timeout(ms(10), futures::io::copy(stdin(), &mut nowhere))).is_err());

        let (input, _keyboard) = terminal();
        set_stdin(input);
        let reading = el.spawn(async { stdin().read(&mut [0]).await });
        el.run_until_idle().unwrap();
        assert!(!reading.is_finished());
        drop(el);
        assert!(reading.is_finished());
    });
}

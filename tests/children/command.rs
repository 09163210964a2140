//! Starting children, and their pipes.

use std::io::ErrorKind;
use std::process::Stdio;

use aeloop::process::Command;
use futures::future::join;
use futures::{AsyncReadExt, AsyncWriteExt};

use crate::common::{MIB, pattern, refuse};
use crate::support::{await_zombie, each_way, has_children, held_child, pid, set_disposition, sh};

#[test]
fn the_settings_reach_the_child() {
    each_way(|el| {
        let mut command = Command::new("/bin/sh");
        command.arg0("named").arg("-c").arg(r#"echo "$0 $A $B ${C-no} ${HOME-no} $PWD"; exit 3"#);
        command.env_clear().env("A", "a; b").envs([("B", "b"), ("C", "c")]).env_remove("C");
        let output = el.block_on(command.current_dir("/").output()).unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "named a; b b no no /\n");
        assert_eq!(output.status.code(), Some(3));

        let mut leader = sh("exit").process_group(0).spawn().unwrap();
        // Under an emulator, `spawn` may return before the child has joined its group.
        await_zombie(pid(&leader));
        assert_eq!(rustix::process::getpgid(Some(pid(&leader))), Ok(pid(&leader)));
        el.block_on(leader.wait()).unwrap();
    });
}

fn missing_program() -> Command {
    let mut command = Command::new("/no/such/program");
    // Setting a user makes std fork, which reports the failure under qemu-user too.
    command.uid(rustix::process::getuid().as_raw());
    command
}

#[test]
fn a_program_that_cannot_start_is_an_error_and_leaves_nothing() {
    each_way(|el| {
        let status = missing_program().status();
        assert_eq!(el.block_on(status).unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(sh("a\0b").spawn().unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!((has_children(), el.stats().watches), (false, 0));
    });
}

#[test]
fn output_reads_both_pipes_at_once() {
    each_way(|el| {
        let script = "head -c 300000 /dev/zero >&2; head -c 200000 /dev/zero; echo >&2";
        let output = el.block_on(sh(script).output()).unwrap();
        assert_eq!((output.stdout.len(), output.stderr.len()), (200_000, 300_001));
    });
}

#[test]
fn status_starts_at_once_and_closes_the_pipes() {
    each_way(|el| {
        let status = sh("cat; exec yes").stdin(Stdio::piped()).stdout(Stdio::piped()).status();
        assert!(has_children());
        assert!(!el.block_on(status).unwrap().success());
    });
}

#[test]
fn waiting_closes_stdin_but_try_wait_does_not() {
    each_way(|el| {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        assert!(child.try_wait().unwrap().is_none() && child.stdin.is_some());
        assert!(el.block_on(child.wait()).unwrap().success());
    });
}

#[test]
fn megabytes_pass_through_a_pipeline() {
    each_way(|el| {
        let cat = |input| Command::new("cat").stdin(input).stdout(Stdio::piped()).spawn().unwrap();
        let first = cat(Stdio::piped());
        let second = cat(first.stdout.unwrap().try_into().unwrap());
        let (mut input, mut output) = (first.stdin.unwrap(), second.stdout.unwrap());
        let mut received = Vec::new();
        let send = async move { input.write_all(&pattern(2 * MIB)).await };
        let (sent, read) = el.block_on(join(send, output.read_to_end(&mut received)));
        sent.and(read).unwrap();
        assert!(received == pattern(2 * MIB));
    });
}

#[test]
fn writing_to_a_dead_child_is_an_error_even_with_sigpipe_at_its_default() {
    each_way(|el| {
        for disposition in [libc::SIG_DFL, libc::SIG_IGN] {
            set_disposition(libc::SIGPIPE, disposition);
            let mut child = sh("exit").stdin(Stdio::piped()).spawn().unwrap();
            await_zombie(pid(&child));
            let error = el.block_on(child.stdin.as_mut().unwrap().write(b"x")).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::BrokenPipe);

            // This one ends while the writer waits for room.
            let child = sh("read line").stdin(Stdio::piped()).spawn().unwrap();
            let error = el.block_on(child.stdin.unwrap().write_all(&pattern(MIB))).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::BrokenPipe);
        }
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        assert!(status.contains("SigBlk:\t0000000000000000"), "{status}");
    });
}

fn is_sigpipe_pending() -> bool {
    // SAFETY: all zeros is a valid set, which the calls only fill and read.
    unsafe {
        let mut pending = std::mem::zeroed();
        assert_eq!(libc::sigpending(&mut pending), 0);
        libc::sigismember(&pending, libc::SIGPIPE) == 1
    }
}

#[test]
fn on_a_thread_that_blocks_sigpipe_a_failed_write_neither_adds_one_nor_takes_one() {
    each_way(|el| {
        let mut child = sh("exit").stdin(Stdio::piped()).spawn().unwrap();
        await_zombie(pid(&child));
        let mut input = child.stdin.take().unwrap();
        // SAFETY: all zeros is an empty set, and only this thread's mask changes.
        unsafe {
            let mut set = std::mem::zeroed();
            libc::sigaddset(&mut set, libc::SIGPIPE);
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
        }
        assert_eq!(el.block_on(input.write(b"x")).unwrap_err().kind(), ErrorKind::BrokenPipe);
        assert!(!is_sigpipe_pending());

        // SAFETY: the signal is blocked, so it only becomes pending.
        unsafe { libc::raise(libc::SIGPIPE) };
        assert_eq!(el.block_on(input.write(b"x")).unwrap_err().kind(), ErrorKind::BrokenPipe);
        assert!(is_sigpipe_pending());
    });
}

#[test]
fn a_task_that_loops_on_a_call_which_never_waits_yields() {
    async fn assert_yields(what: &str, mut call: impl AsyncFnMut()) {
        let el = aeloop::Handle::current();
        let before = el.stats().turns;
        for _ in 0..300 {
            call().await;
        }
        assert!(el.stats().turns > before, "{what} never yields");
    }

    each_way(|el| {
        let mut child = sh("exit").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        await_zombie(pid(&child));
        let (mut input, mut output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        el.block_on(async {
            assert_yields("flush", async || input.flush().await.unwrap()).await;
            assert_yields("close", async || input.close().await.unwrap()).await;
            assert_yields("write", async || _ = input.write(b"x").await.unwrap_err()).await;
            assert_yields("read", async || _ = output.read(&mut [0]).await.unwrap()).await;
            assert_yields("wait", async || _ = child.wait().await.unwrap()).await;
            assert_yields("kill", async || child.kill().await.unwrap()).await;
        });

        let (mut child, _input, _) = held_child();
        if refuse(libc::SYS_kill, libc::EPERM) && refuse(libc::SYS_pidfd_send_signal, libc::EPERM) {
            el.block_on(assert_yields("a refused kill", async || {
                child.kill().await.unwrap_err();
            }));
        }
    });
}

#[test]
#[cfg(feature = "tokio")]
fn the_pipes_have_the_traits_of_tokio() {
    use std::future::poll_fn;
    use std::pin::Pin;
    use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

    each_way(|el| {
        let child = sh("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, mut output) = (child.stdin.unwrap(), child.stdout.unwrap());
        let mut bytes = [0; 8];
        let mut buffer = ReadBuf::new(&mut bytes);
        for piece in [b"ab", b"cd"] {
            el.block_on(poll_fn(|cx| Pin::new(&mut input).poll_write(cx, piece))).unwrap();
            el.block_on(poll_fn(|cx| Pin::new(&mut output).poll_read(cx, &mut buffer))).unwrap();
        }
        assert_eq!(buffer.filled(), b"abcd");
    });
}

#[test]
fn a_task_that_retries_a_program_which_cannot_start_yields() {
    each_way(|el| {
        let retries = async {
            for _ in 0..100 {
                missing_program().status().await.unwrap_err();
                missing_program().output().await.unwrap_err();
            }
        };
        assert!(crate::common::turns_during(&el, || el.block_on(retries)) > 1);
    });
}

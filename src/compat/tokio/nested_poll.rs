//! What the kernel does when one poller waits on another, as tokio's does on the loop's.

/// Whether new input wakes tokio even if the loop's last poll reported that descriptor.
///
/// Linux passes on every arrival. kqueue is not known to. gVisor, which runs Linux programs, passes
/// one on only after a poll has found the descriptor empty. So the kernel is asked, once.
#[cfg(target_os = "linux")]
pub(super) fn signals_every_arrival() -> bool {
    use std::os::fd::OwnedFd;
    use std::sync::LazyLock;

    use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
    use rustix::event::{EventfdFlags, Timespec, eventfd};
    use rustix::io::{self, read, write};

    fn has_event(poller: &OwnedFd) -> io::Result<bool> {
        let mut room = [std::mem::MaybeUninit::uninit()];
        Ok(!epoll::wait(poller, &mut room, Some(&Timespec::default()))?.0.is_empty())
    }

    fn try_it() -> io::Result<bool> {
        let input = eventfd(1, EventfdFlags::CLOEXEC)?;
        let inner = epoll::create(CreateFlags::CLOEXEC)?;
        let outer = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&inner, &input, EventData::new_u64(0), EventFlags::IN)?;
        epoll::add(&outer, &inner, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)?;
        let saw_first = has_event(&outer)? && has_event(&inner)?;
        read(&input, &mut [0; 8])?;
        write(&input, &1_u64.to_ne_bytes())?;
        Ok(saw_first && has_event(&outer)?)
    }

    static ANSWER: LazyLock<bool> = LazyLock::new(|| try_it().unwrap_or(false));
    *ANSWER
}

#[cfg(not(target_os = "linux"))]
pub(super) fn signals_every_arrival() -> bool {
    false
}

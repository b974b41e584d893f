//! A pseudo-terminal for a program's output. Nearly every language writes whole lines at once to one.

use std::ffi::{CStr, OsStr};
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;

use crate::process::checked;

/// Our end and the program's. Bytes pass unchanged.
pub(crate) fn open() -> io::Result<(File, File)> {
    let open = |path: &OsStr| OpenOptions::new().read(true).write(true).custom_flags(libc::O_NOCTTY).open(path);
    let ours = open("/dev/ptmx".as_ref())?;
    let mut name = [0_u8; 128];
    // SAFETY: the descriptor is open, and the length passed is that of the buffer.
    unsafe {
        checked(libc::grantpt(ours.as_raw_fd()))?;
        checked(libc::unlockpt(ours.as_raw_fd()))?;
        checked(libc::ptsname_r(ours.as_raw_fd(), name.as_mut_ptr().cast(), name.len()))?;
    }
    let name = CStr::from_bytes_until_nul(&name).map_err(io::Error::other)?;
    let theirs = open(OsStr::from_bytes(name.to_bytes()))?;
    // SAFETY: the descriptor is open, and `termios` is plain data, for which zeros are valid.
    unsafe {
        let mut settings: libc::termios = std::mem::zeroed();
        checked(libc::tcgetattr(theirs.as_raw_fd(), &mut settings))?;
        libc::cfmakeraw(&mut settings);
        checked(libc::tcsetattr(theirs.as_raw_fd(), libc::TCSANOW, &settings))?;
    }
    Ok((ours, theirs))
}

/// Removes the colours that programs such as jq give to a terminal. JSON itself never holds a bare escape byte.
pub(crate) fn remove_colours(text: &mut Vec<u8>) {
    const ESCAPE: u8 = 0x1b;
    if memchr::memchr(ESCAPE, text).is_none() {
        return;
    }
    let mut in_sequence = false;
    text.retain(|&byte| {
        let is_colour = byte == ESCAPE || (in_sequence && matches!(byte, b'[' | b';' | b'0'..=b'9' | b'm'));
        in_sequence = is_colour && byte != b'm';
        !is_colour
    });
}

//! Preloaded into a hub, holds each `fdatasync` up for as long as a file exists: `before` or
//! `after` in the folder that `HOLD_SYNC` names. It writes `held` there when it does.

use std::path::PathBuf;

unsafe extern "C" {
    safe fn fsync(descriptor: i32) -> i32;
}

fn hold(flag: &str) {
    let folder = PathBuf::from(std::env::var_os("HOLD_SYNC").unwrap());
    while folder.join(flag).exists() {
        std::fs::write(folder.join("held"), "").unwrap();
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn fdatasync(descriptor: i32) -> i32 {
    hold("before");
    let result = fsync(descriptor);
    hold("after");
    result
}

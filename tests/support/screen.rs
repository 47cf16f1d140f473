//! A real X server with two windows: "Red one" at 10, 20 and "Blue one" at 100, 20, each 60 by 40.

use std::process::Stdio;

use tokio::io::BufReader;
use x11rb::connection::Connection;
use x11rb::protocol::xproto::{AtomEnum, ConnectionExt, CreateWindowAux, PropMode, WindowClass};
use x11rb::rust_connection::RustConnection;
use x11rb::wrapper::ConnectionExt as _;

use super::read_until;

pub struct Screen {
    pub display: String,
    server: tokio::process::Child,
    _windows: RustConnection,
}

impl Screen {
    pub async fn start() -> Self {
        let mut command = tokio::process::Command::new("Xvfb");
        command
            .args(["-displayfd", "1", "-screen", "0", "320x200x24", "-nolisten", "tcp"])
            .stdout(Stdio::piped());
        let mut server = command.spawn().expect("Xvfb must be installed");
        let display =
            format!(":{}", read_until(&mut BufReader::new(server.stdout.take().unwrap()), "\n").await.trim());
        let (windows, _) = x11rb::connect(Some(&display)).unwrap();
        for (title, x, colour) in [("Red one", 10, 0xFF0000), ("Blue one", 100, 0x0000FF)] {
            let (id, root, look) = (
                windows.generate_id().unwrap(),
                windows.setup().roots[0].root,
                CreateWindowAux::new().background_pixel(colour),
            );
            windows
                .create_window(0, id, root, x, 20, 60, 40, 0, WindowClass::INPUT_OUTPUT, 0, &look)
                .unwrap();
            windows
                .change_property8(
                    PropMode::REPLACE,
                    id,
                    AtomEnum::WM_NAME,
                    AtomEnum::STRING,
                    title.as_bytes(),
                )
                .unwrap();
            windows.map_window(id).unwrap().check().unwrap();
        }
        Self { display, server, _windows: windows }
    }
}

/// By SIGTERM, so that it removes its socket.
impl Drop for Screen {
    fn drop(&mut self) {
        self.server.id().into_iter().for_each(|pid| super::signal(pid.into(), rustix::process::Signal::TERM));
    }
}

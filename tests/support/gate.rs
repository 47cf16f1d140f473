use tokio::net::{TcpListener, TcpStream};

use super::soon;

/// A place in a cell at which it tells the test that it is there, and waits to be let through.
pub struct Gate(TcpListener);

/// The cell goes on when this is dropped.
pub struct AtGate(#[allow(dead_code)] TcpStream);

impl Gate {
    pub async fn new() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    pub fn port(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    /// The bash that waits at the gate.
    pub fn command(&self) -> String {
        format!("cat </dev/tcp/127.0.0.1/{}", self.port())
    }

    pub async fn reached(&self) -> AtGate {
        AtGate(soon(self.0.accept()).await.unwrap().0)
    }
}

/// The Python that waits at the gate.
impl std::fmt::Display for Gate {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let port = self.port();
        write!(out, "[__import__('socket').create_connection(('127.0.0.1', {port})).recv(1), None][1]")
    }
}

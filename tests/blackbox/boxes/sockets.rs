//! A session's sandbox and Unix sockets.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use crate::support::*;

const REACH: &str = "
import os, socket
def reaches(path):
    try:
        return socket.socket(socket.AF_UNIX).connect(os.path.expanduser(path)) is None
    except OSError:
        return False
";

/// Any user may connect, so that only the sandbox stands in the way.
fn listen(world: &World, name: &str) -> UnixListener {
    let listener = UnixListener::bind(world.at(name)).unwrap();
    fs::set_permissions(world.at(name), std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    listener
}

async fn boxed(user: Option<u32>, access: Value) -> World {
    let mut world = World::of(user).await;
    world.configure(|config| (config["sandbox"], config["sandboxAccess"]) = (json!("workspace"), access));
    world
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn no_socket_of_the_hosts_is_reached_however_it_came_there() {
    for user in users() {
        let world = boxed(user, json!({"network": "on"})).await;
        let mut listeners: Vec<_> =
            (0..210).map(|number| listen(&world, &format!("many-{number:03}"))).collect();
        listeners.push(listen(&world, "before"));
        fs::rename(world.at("before"), world.at("renamed")).unwrap();
        let datagrams = UnixDatagram::bind(world.at("datagrams")).unwrap();
        let name = format!("relume-test-{}-{user:?}", std::process::id());
        let address = SocketAddr::from_abstract_name(&name).unwrap();
        listeners.push(UnixListener::bind_addr(&address).unwrap());
        world.begin().await;
        world.eval(REACH).await;
        listeners.push(listen(&world, "late"));

        world
            .eval("os.symlink(os.path.expanduser('~/late'), 'link'); held = os.open('../late', os.O_PATH)")
            .await;
        let paths = format!(
            "['~/many-209', '~/renamed', '~/late', '../late', 'link', f'/proc/self/fd/{{held}}', '\\0{name}']"
        );
        assert_eq!(world.eval(&format!("[path for path in {paths} if reaches(path)]")).await, "[]\n");
        let from_shell = "python3 -c 'import socket; socket.socket(1).connect(\"../renamed\")'";
        assert_has(&world.shell(from_shell).await, &["Operation not permitted"]);
        for sender in [
            "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)",
            "(pair := socket.socketpair(type=socket.SOCK_DGRAM))[0]",
        ] {
            world.cell(&format!("{sender}.sendto(b'x', '../datagrams')")).await;
        }
        datagrams.set_nonblocking(true).unwrap();
        assert!(datagrams.recv(&mut [0]).is_err());
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_programs_own_sockets_and_multiprocessing_work() {
    let program = "
import asyncio, multiprocessing, os, socket
if __name__ == '__main__':
    for method in ['fork', 'spawn', 'forkserver']:
        context = multiprocessing.get_context(method)
        with context.Pool(2) as pool, context.Manager() as manager:
            print(method, pool.map(abs, [-1]), list(manager.list([2])))
    for kind in [socket.SOCK_STREAM, socket.SOCK_DGRAM]:
        one, other = socket.socketpair(type=kind)
        one.send(b'pair')
        print(other.recv(9))
    for family, address in [(socket.AF_UNIX, 'own'), (socket.AF_UNIX, f'/proc/self/fd/{os.open(os.curdir, 0)}/far'), (socket.AF_UNIX, '\\0own'), (socket.AF_INET, ('127.0.0.1', 0))]:
        server, client = socket.socket(family), socket.socket(family)
        server.bind(address)
        server.listen()
        client.settimeout(60)
        client.connect(server.getsockname())
        client.send(b'served')
        print(server.accept()[0].recv(9))
    print(socket.socket().connect_ex(('127.0.0.1', 1)), asyncio.run(asyncio.sleep(0, 'loop')))
";
    for user in users() {
        let world = boxed(user, json!({})).await;
        world.write("workspace/program.py", program);
        world.begin().await;
        world.eval("1").await;
        world.crash().await;
        let methods = "fork [1] [2]\nspawn [1] [2]\nforkserver [1] [2]\n";
        let expected = format!("{methods}{}{}111 loop", "b'pair'\n".repeat(2), "b'served'\n".repeat(4));
        assert_has(&world.shell("python3 program.py").await, &[&expected]);
        assert_eq!(world.eval("__import__('multiprocessing').Manager().list([3])[0]").await, "3\n");
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn a_setting_opens_one_socket_or_all() {
    let mut world = boxed(None, json!({"read": ["~/named"]})).await;
    let _listeners = ["named", "other"].map(|name| listen(&world, name));
    world.begin().await;
    let ask = format!("{REACH}\nreaches('~/named'), reaches('~/other')");
    assert_eq!(world.eval(&ask).await, "(True, False)\n");
    for (is_on, expected) in [(true, "(True, True)\n"), (false, "(True, False)\n")] {
        world.configure(|config| config["sandboxAccess"]["unixSockets"] = json!(is_on));
        assert!(world.eval(&ask).await.ends_with(expected));
    }
}

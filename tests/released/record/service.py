"""The home of a program that embeds the tree. Only such a program has tools of its own."""

import shutil
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from support import PATIENCE_SECONDS


def play(world, program):
    warehouse = world.gate()
    desk = world.workspace / "desk"
    desk.mkdir()
    service = world.spawn(desk, f"127.0.0.1:{warehouse.port}", world.model.url, program=program)
    order = urllib.request.Request(f"{service.stdout.readline().strip()}/orders/42", b"A lamp.", method="PUT")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with ThreadPoolExecutor() as pool:
        ordered = pool.submit(opener.open, order, timeout=PATIENCE_SECONDS)
        world.model.next().call("reserve", {"item": "lamp"})
        warehouse.reached()
        warehouse.waiting.recv(1000)
        warehouse.waiting.sendall(b"reserved")
        warehouse.open()
        world.model.next().answer("The lamp is reserved.")
        ordered.result().close()
    service.kill()
    service.wait()

    shutil.rmtree(world.home)
    (desk / "state").rename(world.home)
    world.configure()
    world.start()

"""fsspec's remote stores, with one that keeps its objects on a server on loopback."""

from loopback import Server

SCRIPT = """
    import io, os, sys, urllib.request
    import fsspec

    def send(method, path, data=None):
        request = urllib.request.Request(f"{sys.argv[1]}/{path}", data, method=method)
        return urllib.request.urlopen(request).read()

    class Upload(io.BytesIO):
        def close(self):
            if not self.closed:
                send("PUT", self.path, self.getvalue())
            super().close()

    class Bucket(fsspec.AbstractFileSystem):
        protocol = "bucket"

        def _open(self, path, mode, **options):
            if mode == "rb":
                return io.BytesIO(send("GET", path))
            file = Upload()
            file.path = path
            return file

        def mv(self, source, target, **options):
            send("POST", target)

        def rm(self, path, **options):
            send("DELETE", path)

    fsspec.register_implementation("bucket", Bucket)
    store = fsspec.filesystem("bucket")
    assert store.cat_file("run/last.ckpt") == b"old"
    with fsspec.open("bucket://run/last.tmp", "wb") as file:
        file.write(b"new")
    store.mv("run/last.tmp", "run/last.ckpt")
    store.pipe("run/best.ckpt", b"best")
    store.rm("run/first.ckpt")
    if "MEMFIT_TRIAL" in os.environ:
        assert store.open("bucket://run/last.ckpt").read() == b"new"
        assert store.exists("run/best.ckpt")
    """


def test_a_remote_store_gets_no_writes_and_the_script_reads_back_its_own(run, memfit):
    with Server() as store:
        store.answer("", b"old")
        result = run.dry(memfit.script(SCRIPT), store.url)
        assert store.requests == ["GET /run/last.ckpt"]
        assert "bucket://" in result.caveats()["writes_discarded"]
        run.for_real(memfit.script(SCRIPT), store.url)
        assert {request.split()[0] for request in store.requests} == {
            "GET",
            "PUT",
            "POST",
            "DELETE",
        }

"""A sweep to an S3 URI, against a server on loopback."""

import boto3
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer
from pyarrow.fs import FileSelector, FileSystem

import occsweep

SWEEP = {"target": "gfx90a,gfx942,gfx1100", "wg_size": "64:1024:64", "lds": "0:max:1k"}


@pytest.fixture
def uri(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "{}:{}".format(*server.get_host_and_port())
    boto3.client(
        "s3",
        endpoint_url=f"http://{endpoint}",
        region_name="us-east-1",
        aws_access_key_id="dummy",
        aws_secret_access_key="dummysecret",
    ).create_bucket(Bucket="sweeps")
    yield f"s3://dummy:dummysecret@sweeps/run?endpoint_override={endpoint}&scheme=http&region=us-east-1"
    server.stop()


def test_workers_write_straight_to_s3(
    uri, cluster, tmp_path
):  # `uri` first: workers inherit its setting
    done = occsweep.sweep(**SWEEP, out=uri, client=cluster)
    assert done.out == "s3://sweeps/run"
    occsweep.sweep(**SWEEP, out=tmp_path)
    storage, root = FileSystem.from_uri(uri)
    assert pq.read_table(root, filesystem=storage).equals(pq.read_table(tmp_path))

    storage.delete_file(f"{root}/target=gfx942/part-00000.parquet")
    assert occsweep.sweep(**SWEEP, out=uri).written == 1
    assert occsweep.sweep(**SWEEP, out=uri).written == 0
    with pytest.raises(FileExistsError, match=r"^s3://sweeps/run holds a different sweep"):
        occsweep.sweep("gfx900", lds=0, out=uri)
    occsweep.sweep("gfx900", lds=0, out=uri, overwrite=True)
    files = storage.get_file_info(FileSelector(root, recursive=True))
    marker, part = sorted(each.path for each in files if each.is_file)
    assert marker == f"{root}/_SUCCESS"
    assert part.startswith(f"{root}/target=gfx900/part-00000")
    assert [each.path for each in storage.get_file_info(FileSelector("sweeps"))] == [root]

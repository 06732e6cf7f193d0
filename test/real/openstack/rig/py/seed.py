"""seed.py identity|cloud: creates what is missing, through the services' own APIs."""
import sys
import time

from keystoneauth1 import identity, session

s = session.Session(identity.Password(
    "http://127.0.0.1:5000/v3", username="admin", password="rig-password", project_name="admin",
    user_domain_id="default", project_domain_id="default"))
K, N, G = "http://127.0.0.1:5000/v3", "http://127.0.0.1:8774/v2.1", "http://127.0.0.1:9292/v2"


def ensure(url, kind, match, /, **more):
    for x in s.get(url).json()[kind + "s"]:
        if all(x.get(k) == v for k, v in match.items()):
            return x
    return s.post(url, json={kind: {**match, **more}}).json()[kind]


def identity_service():
    role = {r: ensure(K + "/roles", "role", {"name": r})["id"] for r in ("member", "service")}
    project = ensure(K + "/projects", "project", {"name": "demo"}, domain_id="default")["id"]
    user = ensure(K + "/users", "user", {"name": "demo"}, domain_id="default", password="rig-password")["id"]
    s.put(f"{K}/projects/{project}/users/{user}/roles/{role['member']}")
    s.put(f"{K}/projects/{s.get_project_id()}/users/{s.get_user_id()}/roles/{role['service']}")
    for kind, name, url in (
        ("compute", "nova", N), ("image", "glance", "http://127.0.0.1:9292"),
        ("volumev3", "cinderv3", "http://127.0.0.1:8776/v3/%(project_id)s"),
        ("placement", "placement", "http://127.0.0.1:8778"),
    ):
        service = ensure(K + "/services", "service", {"type": kind}, name=name)["id"]
        for face in ("public", "internal"):
            ensure(K + "/endpoints", "endpoint", {"service_id": service, "interface": face},
                   url=url, region_id="RegionOne")
        # No service uses this interface. It leads through the proxies of observed_test.go.
        if kind in ("compute", "volumev3"):
            ensure(K + "/endpoints", "endpoint", {"service_id": service, "interface": "admin"},
                   url=url.replace(":87", ":67"), region_id="RegionOne")


def cloud():
    ensure(N + "/flavors", "flavor", {"name": "tiny"}, id="1", ram=64, vcpus=1, disk=1)
    for zone in ("az1", "az2"):
        group = ensure(N + "/os-aggregates", "aggregate", {"name": zone}, availability_zone=zone)
        if not group.get("hosts"):
            s.post(f"{N}/os-aggregates/{group['id']}/action", json={"add_host": {"host": "compute-" + zone}})
    image = "11111111-1111-4111-8111-111111111111"
    if not s.get(f"{G}/images/{image}", raise_exc=False).ok:
        s.post(G + "/images", json={"id": image, "name": "blank", "visibility": "public",
                                    "disk_format": "raw", "container_format": "bare"})
    if s.get(f"{G}/images/{image}").json()["status"] != "active":
        s.put(f"{G}/images/{image}/file", data=bytes(1024), headers={"Content-Type": "application/octet-stream"})
    C = "http://127.0.0.1:8776/v3/" + s.get_project_id()
    ensure(C + "/types", "volume_type", {"name": "multiattach"}, extra_specs={"multiattach": "<is> True"})
    # Ready means that a volume and a server can really be made in each zone.
    for zone in ("az1", "az2"):
        for url, kind, good, body in (
            (C + "/volumes", "volume", "available", {"size": 1}),
            (N + "/servers", "server", "ACTIVE", {"imageRef": image, "flavorRef": "1", "networks": "none"}),
        ):
            deadline, status = time.time() + 240, None
            while status != good:
                assert time.time() < deadline, f"no {kind} in {zone}: {status}"
                r = s.post(url, json={kind: {"name": "probe", "availability_zone": zone, **body}},
                           headers={"X-OpenStack-Nova-API-Version": "2.37"}, raise_exc=False)
                status = r.text
                if r.ok:
                    one = url + "/" + r.json()[kind]["id"]
                    while status not in (good, "error", "ERROR") and time.time() < deadline:
                        time.sleep(0.2)
                        status = s.get(one).json()[kind]["status"]
                    s.delete(one, raise_exc=False)
                if status != good:
                    time.sleep(1)


{"identity": identity_service, "cloud": cloud}[sys.argv[1]]()

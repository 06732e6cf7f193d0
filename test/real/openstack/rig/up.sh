#!/bin/bash
# Runs OpenStack Zed from Debian 12's packages: Keystone, Placement, Glance, Nova with a fake hypervisor and Cinder with
# fake storage, in the zones az1 and az2. It makes the file "ready", and then waits.
# It stops nothing and removes nothing: the sandbox that it runs in (test/real/sandbox) takes everything with it.
set -euo pipefail
[ -n "${MOORAGE_SANDBOX:-}" ] || { echo "this script runs only in the tests' sandbox: use make test-real" >&2; exit 2; }
S=/run/openstack H=127.0.0.1 PASSWORD=rig-password
KEYSTONE=http://$H:5000/v3
mkdir $S
cp -r "$(dirname "$0")"/{etc,py} $S
cd $S
mkdir -p log faults lib/{db,nova/instances,cinder,lock,images,rabbit}
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=$S/lib LANG=C.UTF-8
export EVENTLET_NO_GREENDNS=yes PYTHONWARNINGS=ignore PYTHONPATH=$S/py OPENBLAS_NUM_THREADS=1
export OS_KEYSTONE_CONFIG_DIR=$S/etc OS_PLACEMENT_CONFIG_DIR=$S/etc
hostname localhost # Erlang and oslo look this machine's name up, and nothing else can be looked up here

declare -A pids
say() { printf '[%3ds] %s\n' $SECONDS "$*"; }
fail() { echo "$1 failed:"; tail -n 25 "log/$1.log"; exit 1; } >&2
start() { # NAME COMMAND...
  "${@:2}" </dev/null >>"log/$1.log" 2>&1 &
  pids[$1]=$!
}
run() { "${@:2}" >>"log/$1.log" 2>&1 || fail "$1"; } # NAME COMMAND...
await() { # NAME CHECK...
  local end=$((SECONDS + 600))
  until "${@:2}" >/dev/null 2>&1; do
    kill -0 "${pids[$1]}" && ((SECONDS < end)) || fail "$1"
    sleep 0.5
  done
}
listens() { : <"/dev/tcp/$H/$1"; }
sql() { mariadb --no-defaults -h $H -u root -Nse "$1"; }

login() { # FILE SECTION...: how one service logs in to call another
  for section in "${@:2}"; do
    printf '%s\n' "[$section]" "auth_type = password" "auth_url = $KEYSTONE" "username = admin" "password = $PASSWORD" \
      "project_name = admin" "user_domain_id = default" "project_domain_id = default"
  done >>"etc/$1"
}
for service in placement glance nova cinder; do
  login $service.conf keystone_authtoken
  printf '%s\n' "www_authenticate_uri = $KEYSTONE" "service_token_roles_required = true" \
    "[oslo_concurrency]" "lock_path = $S/lib/lock" >>etc/$service.conf
done
login nova.conf cinder neutron placement service_user
login cinder.conf nova service_user

# The packages come without launchers.
for module in nova.cmd.{manage,api_os_compute,conductor,scheduler} cinder.cmd.{manage,api,scheduler,volume} glance.cmd.{manage,api}; do
  printf 'import sys\nfrom %s import main\nsys.exit(main())\n' $module >"py/${module%%.*}-${module##*.}"
done
keystone() { keystone-manage --config-file $S/etc/keystone.conf "$@"; }
nova() { python3 "py/nova-$1" --config-file $S/etc/nova.conf --config-file $S/etc/nova-db.conf "${@:2}"; }
cinder() { python3 "py/cinder-$1" --config-file $S/etc/cinder.conf "${@:2}"; }
glance() { python3 "py/glance-$1" --config-file $S/etc/glance.conf "${@:2}"; }
compute() { # ZONE: a test can end the service by its process ID, and keep it stopped with the file faults/stopped.ZONE
  while :; do
    python3 py/hypervisor.py --config-file $S/etc/nova.conf --config-file "$S/etc/$1.conf" &
    echo $! >"compute-$1.pid"
    wait $! || [ -e "faults/stopped.$1" ] || return
    while [ -e "faults/stopped.$1" ]; do sleep 0.2; done
  done
}

start mariadb mariadbd --no-defaults --user=root --datadir=$S/lib/db --innodb-log-file-size=16M --debug-no-sync \
  --innodb-flush-log-at-trx-commit=0 --bind-address=$H --socket=db.sock --skip-grant-tables --skip-networking=0 \
  --skip-name-resolve --max-connections=500
start epmd epmd -address $H
await epmd listens 4369
start rabbitmq env ERL_EPMD_ADDRESS=$H RABBITMQ_NODENAME=rig@localhost RABBITMQ_CONFIG_FILE=$S/etc/rabbitmq.conf \
  RABBITMQ_MNESIA_BASE=$S/lib/rabbit RABBITMQ_LOG_BASE=$S/log RABBITMQ_LOGS=- RABBITMQ_ENABLED_PLUGINS_FILE=$S/etc/rabbit-plugins \
  RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='+sbwt none +sbwtdcpu none +sbwtdio none' /usr/lib/rabbitmq/bin/rabbitmq-server
start neutron python3 py/no_neutron.py
await mariadb sql 'select 1'
for database in keystone placement glance cinder nova nova_api nova_cell0; do
  sql "create database $database character set utf8"
done

# The schemas, in two lanes for two cores.
(
  run schemas-1 keystone db_sync
  run schemas-1 keystone fernet_setup --keystone-user root --keystone-group root
  run schemas-1 keystone credential_setup --keystone-user root --keystone-group root
  run schemas-1 keystone bootstrap --bootstrap-password $PASSWORD --bootstrap-region-id RegionOne \
    --bootstrap-public-url $KEYSTONE --bootstrap-internal-url $KEYSTONE
  run schemas-1 placement-manage --config-file $S/etc/placement.conf db sync
  run schemas-1 glance manage db_sync
) &
lane=$!
run schemas-2 nova manage api_db sync
run schemas-2 nova manage cell_v2 map_cell0
run schemas-2 nova manage cell_v2 create_cell --name cell1
run schemas-2 nova manage db sync
run schemas-2 cinder manage db sync
wait $lane
say "schemas ready"

start keystone keystone-wsgi-public --host $H --port 5000
start placement placement-api --host $H --port 8778
await keystone listens 5000
run seed python3 py/seed.py identity
await placement listens 8778
await rabbitmq listens 5672
start nova-conductor nova conductor
start nova-scheduler nova scheduler
start nova-api nova api_os_compute
start glance glance api
for part in scheduler api volume; do start cinder-$part cinder $part; done
await nova-conductor grep -q 'Starting conductor node' log/nova-conductor.log
for zone in az1 az2; do
  printf '[DEFAULT]\nhost = compute-%s\n' $zone >etc/$zone.conf
  start nova-compute-$zone compute $zone
done
await glance listens 9292
await nova-api listens 8774
await cinder-api listens 8776
has_node() { [ "$(sql "select count(*) from nova.compute_nodes where host = 'compute-$1'")" = 1 ]; }
for zone in az1 az2; do await nova-compute-$zone has_node $zone; done
run hosts nova manage cell_v2 discover_hosts
say "services listening"
run seed python3 py/seed.py cloud
say "ready"
touch ready
wait

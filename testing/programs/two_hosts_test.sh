#!/usr/bin/env bash
# Usage: two_hosts_test.sh IMAGE_FILE...
#
# Runs `weft` and the remote get/put example between two guests with two rails,
# whose MTUs differ. The script is also each guest's command.
set -euo pipefail
source "$(dirname "$0")/expect.sh"

PATH=$PATH:/usr/sbin:/sbin
readonly server=192.0.2.1

# start COMMAND [ARGS]: returns once it listens, with the rest of its output in
# the descriptor `output`.
start() {
  exec {output}< <(exec "$@" 2>&1)
  read -r -u "$output" line
  expect "^listening on" echo "$line"
}

case $1 in
  server)
    expect 'rxe0:1  active.*MTU 1024.*PCI path none.*::ffff:192.0.2.1' tools/weft info
    start tools/weft serve "verbs://$server:4711"
    start examples/rma --backend=verbs "--listen=$server:4712"
    verbs=$output
    start examples/rma --backend=ucx --interfaces=roce0 "--listen=$server:4713"
    echo ready
    expect "path: native.*verified" cat <&"$verbs"
    expect "path: native.*verified" cat <&"$output"
    echo "passed"
    ;;
  client)
    expect '^9000$' cat /sys/class/net/roce0/mtu
    expect 'netem.*delay 1ms' tc qdisc show dev roce0
    # The server outlives a client that is killed in the midst of its sweep.
    exec 3< <(exec tools/weft perf "verbs://$server:4711" --tests=put,stream,message,get,batch --sizes=4K --time=200ms)
    grep --quiet ^put <&3
    kill -KILL $!
    expect "path: native.*put.*get.*batch.*stream.*message.*verified" \
      tools/weft perf "verbs://$server:4711" --sizes=8,5000 --time=10ms
    puts=(tools/weft perf "verbs://$server:4711" --tests=put --sizes=32K --time=10ms)
    expect 'rxe0:1 +rxe0:1 +up .*rxe1:1 +rxe1:1 ' "${puts[@]}"
    expect 'share.rxe0:1 +rxe0:1 +up +[0-9]+ +100.0%..Latencies' "${puts[@]}" --max-rails=1
    expect verified examples/rma --backend=verbs "--connect=$server:4712" --size=256K
    expect verified examples/rma --backend=ucx --interfaces=roce0 "--connect=$server:4713" --size=256K
    ;;
  *)
    self=testing/programs/two_hosts_test
    expect "server: passed" testing/guest/run_two.sh "$(dirname "$1")" --ready=ready --linger=60 --rails=2 \
      "--server=$self server" --server-mtu=1500 \
      "--client=$self client" --client-mtu=9000 --client-netem="delay 1ms"
    ;;
esac

# shellcheck shell=bash
# What the benchmarks of services share. It builds Holdfast, and moves to a folder that goes at exit.

profile=${PROFILE:-release}
install_packages curl erofs-utils iproute2 mmdebstrap wrk
cargo build --locked --profile "$profile" --package holdfast
PATH=$(target_folder)/${profile/#dev/debug}:$PATH

folder=$(mktemp --directory) daemons=() workers=0
vm_pids() { (find /proc -maxdepth 2 -name cwd -lname "$folder/*/vms/*" 2>/dev/null || true) | cut -d/ -f3; }
vms() { vm_pids | wc --lines; }
until_no_vm() { until [[ $(vms) == 0 ]]; do sleep 0.5; done; }
clear_up() {
    kill "${daemons[@]}" 2>/dev/null || true
    wait
    vm_pids | xargs --no-run-if-empty kill -KILL || true
    rm -rf "$folder"
}
trap clear_up EXIT
cd "$folder" || exit
export HOLDFAST_BUCKET=$folder/bucket HOLDFAST_ACCEL=tcg XDG_STATE_HOME=$folder/state LC_ALL=C
unset HOLDFAST_FLEET HOLDFAST_TOKEN

build_nginx() { holdfast template build nginx --from debian:nginx-light; }

# Starts a planner, a small worker of each name, and a gateway.
start_cell() {
    holdfast planner 2>planner.log &
    daemons+=($!)
    start_workers "$@"
    start_gateway gateway
}

start_workers() {
    for name; do
        holdfast worker --name "$name" --state-dir "$name" --cpus 4 --memory 2GiB 2>"$name.log" &
        daemons+=($!) workers=$((workers + 1))
    done
    until [[ $(holdfast workers 2>/dev/null | grep --count ' live ') == "$workers" ]]; do sleep 1; done
}

# It is at $url.
start_gateway() {
    holdfast gateway --listen 0 --state-dir "$1" --show-workers 2>"$1.log" &
    daemons+=($!)
    until url=$(grep --no-messages --only-matching --max-count 1 'http://.*' "$1.log"); do sleep 0.2; done
}

# Writes NAME.toml, with further lines. The service answers with its name.
nginx_service() {
    cat >"$1.toml" <<EOF
name = "$1"
template = "nginx"
command = ["nginx", "-c", "/app/nginx.conf"]
port = 8000
hosts = ["$1.test"]
memory = "128MiB"
$(printf '%s\n' "${@:2}")
[files]
"/app/nginx.conf" = """
daemon off; user root; pid /tmp/pid; error_log stderr;
events {}
http { access_log off; keepalive_requests 1000000; server { listen 8000; return 200 $1; } }
"""
EOF
}

ask() { curl --silent --show-error --fail --noproxy '*' --output /dev/null --header "Host: $1.test" "${@:2}" "$url/"; }

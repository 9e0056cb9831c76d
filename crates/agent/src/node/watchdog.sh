#!/bin/sh
# Waveguide's watchdog. Run it at every boot; it ends at once unless an image is on trial.
#
# It makes every switch of slots, so that none depends on the agent or on any program of the new image but a shell.
# Its memory is the symbolic links in trial/, as making one is atomic and fails if it exists:
#   on.BOOT      old or new: the slot that this boot runs
#   since.BOOT   the uptime at which this boot was first seen
#   asked        the uptime at which the reboot into the new slot was asked for
#   again        the same for the reboot that follows if that one has failed
#   waiting      from the agent: its process id, then the cause that a revert would have
#   verdict      Keep, or the cause of a revert, or Failed. Whoever makes it first decides
#   kept, undone the verdict is carried out
#   unsure       though the old slot could not be made the permanent one again
#   late         the boot in which the old slot came up with the new config, and was rebooted for that
#   leader.BOOT  the process id of the watchdog that acts. Any others stand by, and any may be killed
# If the trial carries a config, CONFIG is its path, and config.old and config.new are what each slot is to find there.

cd "$(dirname "$0")/trial" 2>/dev/null || exit 0
# shellcheck source=/dev/null
. ./settings
: "${OLD:?}" "${NEW:?}" "${FIRST_BOOT:?}" "${BOOT_ID_FILE:?}" "${TRIAL:?}" "${REBOOT_TIMEOUT:?}" "${RETRIES:?}"
: "${BOOTED:?}" "${TRY:?}" "${KEEP:?}" "${FALL:?}" "${REBOOT:?}" "${LOG:?}" "${HEALTH?}"
trap '' HUP
trap 'rm -f "output.$$" "/run/waveguide-watchdog.$$"' EXIT

# A boot loader may try a slot three times by itself. Beyond this, going back does not work and would only loop.
MAX_BOOTS=6
# How long a boot may take until it can tell its slot. RAUC needs its service for that.
PATIENCE=$((TRIAL > 60 ? TRIAL : 60))

now() {
    read -r uptime _ </proc/uptime
    echo "${uptime%.*}"
}

nap() { sleep "$1" 2>/dev/null || sleep 1; }

say() { echo "$(date -u +%H:%M:%S) $*" 2>/dev/null >>watchdog.log; }

# Makes a link unless it exists, and prints what it says. A disk that takes nothing must not stop a revert.
mark() {
    ln -s "$2" "$1" 2>/dev/null
    readlink "$1" || echo "$2"
}

starts() {
    count=0
    for link in on.*; do
        if [ "$(readlink "$link")" = new ]; then count=$((count + 1)); fi
    done
    echo "$count"
}

boots() {
    set -- since.*
    echo $#
}

# run SECONDS SLOT COMMAND. What it prints is then in the file $out.
run() {
    for out in "output.$$" "/run/waveguide-watchdog.$$" /dev/null; do echo 2>/dev/null >"$out" && break; done
    (cd / && WAVEGUIDE_SLOT=$2 WAVEGUIDE_NEW_SLOT=$NEW exec sh -c "$3") </dev/null >"$out" 2>&1 &
    job=$! end=$(($(now) + $1))
    while kill -0 "$job" 2>/dev/null; do
        if [ "$(now)" -gt "$end" ]; then
            kill -9 "$job"
            echo "no answer within $1s" >>"$out"
            return 124
        fi
        nap 0.1
    done
    wait "$job"
}

printed() { tail -c 300 "$out" | tr '\n' ' '; }

# It has a part of the kernel's own, as an uptime means nothing in another boot of the kernel.
boot_id() {
    own=$(tr -cd A-Za-z0-9 2>/dev/null <"$BOOT_ID_FILE" | cut -c1-64)
    [ -z "$own" ] || echo "$(cut -c1-8 /proc/sys/kernel/random/boot_id)$own"
}

# Notes which boot this is, and its slot. Either may be unknown for a while, and the timer runs all the same.
arrive() {
    id=$(boot_id)
    if [ -n "$id" ] && [ "$id" != "$boot" ]; then
        boot=$id side='' fell='' logged=''
        since=$(mark "since.$boot" "$(now)")
    fi
    if [ -z "$boot" ] || [ -n "$side" ] || side=$(readlink "on.$boot"); then return; fi
    run 10 '' "$BOOTED" || return
    case $(tail -n 1 "$out" | tr -d ' \r') in
    "$NEW") side=$(mark "on.$boot" new) ;;
    "$OLD") side=$(mark "on.$boot" old) ;;
    esac
}

leads() {
    leader=$(mark "leader.$boot" $$)
    [ "$leader" != $$ ] || return 0
    case $(tr '\0' ' ' 2>/dev/null <"/proc/$leader/cmdline") in *watchdog*) return 1 ;; esac
    rm -f "leader.$boot"
    [ "$(mark "leader.$boot" $$)" = $$ ] || [ ! -w . ]
}

# has SIDE, put SIDE. A side without a copy has no config file.
has() {
    if [ -z "${CONFIG:-}" ]; then
        return 0
    elif [ -f "config.$1" ]; then
        cmp -s "config.$1" "$CONFIG"
    else
        [ ! -e "$CONFIG" ]
    fi
}

put() {
    has "$1" && return
    [ -f "config.$1" ] || { rm -f "$CONFIG"; return; }
    mkdir -p "$(dirname "$CONFIG")" && cp -p "config.$1" "$CONFIG.draft" && run 60 '' sync && mv "$CONFIG.draft" "$CONFIG"
} 2>/dev/null

fail() { say "$(mark verdict "Failed $1")"; }

# In the boot that began the trial.
leave() {
    if [ -L verdict ]; then
        give_up
    elif asked=$(readlink asked); then
        [ $(($(now) - asked)) -le "$REBOOT_TIMEOUT" ] ||
            fail "it had not rebooted after ${REBOOT_TIMEOUT}s: $BOOT_ID_FILE is unchanged"
    elif ! put new; then
        fail "its config cannot be written to $CONFIG"
    elif ! run 60 "$NEW" "$TRY"; then
        tries=$((tries + 1))
        [ "$tries" -le "$RETRIES" ] || fail "the slot $NEW cannot be chosen: $(printed)"
    elif [ -L verdict ]; then
        :
    elif ln -s "$(now)" asked 2>/dev/null; then
        say "rebooting into $NEW"
        run 60 '' sync
        run "$REBOOT_TIMEOUT" "$NEW" "$REBOOT"
        status=$?
        # A shutdown may end the command by a signal.
        if [ "$status" -gt 0 ] && [ "$status" -lt 128 ] && [ "$(boot_id)" = "$boot" ]; then
            fail "the reboot command failed: $(printed)"
        fi
    elif [ ! -L asked ]; then
        come_back
    fi
}

# A reboot that failed may have stopped the old image or started the new one, so another follows. The trial stays open
# until that is over, and with it the node's grant.
give_up() {
    if again=$(readlink again); then
        [ $(($(now) - again)) -le "$REBOOT_TIMEOUT" ] || come_back
    elif [ -L asked ] && run 60 "$OLD" "$FALL" && ln -s "$(now)" again 2>/dev/null; then
        put old
        run 60 '' sync
        run "$REBOOT_TIMEOUT" "$OLD" "$REBOOT" || [ $? -ge 128 ] || come_back
    else
        come_back
    fi
}

# On the old slot.
come_back() {
    for left in 2 1 0; do
        run 60 "$OLD" "$FALL" && break
        say "cannot keep $OLD: $(printed)"
        if [ "$left" = 0 ]; then ln -s yes unsure 2>/dev/null; else sleep 2; fi
    done
    # The boot loader fell back by itself, so this boot's services may have read the new slot's config.
    if ! has old && put old && [ "$boot" != "$FIRST_BOOT" ] && ln -s "$boot" late 2>/dev/null; then
        say "rebooting with the config of $OLD"
        run 60 '' sync
        last=$(($(now) + REBOOT_TIMEOUT))
        run "$REBOOT_TIMEOUT" "$OLD" "$REBOOT" || [ $? -ge 128 ] || last=0
        while [ "$(now)" -le "$last" ] && [ "$(boot_id)" = "$boot" ]; do sleep 1; done
    fi
    has old || say "cannot write the config of $OLD"
    run 60 '' sync
    until ln -s yes undone 2>/dev/null || [ -L undone ] || [ ! -f settings ]; do sleep 5; done
}

# The first boot's is the one that tells what went wrong.
save_log() {
    logged=$(now)
    [ "$(boots)" -le 2 ] || return
    run 10 "$NEW" "$LOG"
    tail -c 8192 "$out" >"log.$$" && mv "log.$$" boot.log
}

blame() {
    if waiting=$(readlink waiting) && kill -0 "${waiting%% *}" 2>/dev/null; then
        echo "${waiting#* }"
    else
        echo NoAgent
    fi
}

fall() {
    if [ "$(boots)" -gt "$MAX_BOOTS" ] || [ $(($(now) - ${fell:--999999})) -le "$REBOOT_TIMEOUT" ]; then return; fi
    fell=$(now)
    say "going back to $OLD: $verdict"
    save_log
    if [ -n "$HEALTH" ] && [ ! -e health.log ]; then
        run 10 "$NEW" "$HEALTH"
        tail -c 4096 "$out" >health.log
    fi
    put old || say "cannot write the config of $OLD"
    # If this fails, the reboot still ends a one-time boot.
    run 60 "$OLD" "$FALL" || say "cannot choose $OLD: $(printed)"
    run 60 '' sync
    if [ "$(boot_id)" = "$boot" ] && ! run "$REBOOT_TIMEOUT" "$OLD" "$REBOOT"; then
        say "the reboot command failed: $(printed)"
    fi
}

# On the new slot, or on one that is not known.
guard() {
    if [ -z "$side" ] && [ $(($(now) - since)) -le "$PATIENCE" ]; then
        return
    elif [ -L verdict ]; then
        verdict=$(readlink verdict)
    elif [ "$(starts)" -gt 1 ]; then
        verdict=$(mark verdict Restarted)
    elif [ $(($(now) - since)) -gt "$TRIAL" ]; then
        verdict=$(mark verdict "$(blame)")
    else
        [ $(($(now) - ${logged:--999999})) -lt 30 ] || save_log
        return
    fi
    if [ "$verdict" != Keep ]; then
        fall
    elif run 60 "$NEW" "$KEEP"; then
        say "$NEW is kept"
        run 60 '' sync
        ln -s yes kept 2>/dev/null
    else
        say "cannot keep $NEW: $(printed)"
        tries=$((tries + 1))
        if [ "$tries" -ge 3 ] && [ $(($(now) - since)) -gt "$TRIAL" ]; then ln -sfn "NotKept $(printed)" verdict; fi
        sleep 2
    fi
}

boot='' side='' fell='' logged='' tries=0 since=$(now)
# With this word it only notes the boot, for the agent.
if [ "${1:-}" = arrive ]; then
    arrive
    exit 0
fi
until [ -L kept ] || [ -L undone ] || [ ! -f settings ]; do
    arrive
    if ! leads; then
        :
    elif [ "$side" != old ]; then
        guard
    elif [ "$boot" = "$FIRST_BOOT" ]; then
        leave
    else
        come_back
    fi
    nap 0.4
done

// The last step of a scatter. `targets` holds sorted lists of `length` entries, and `order` says which
// update each entry stands for. The thread of a target's first entry applies all its updates in turn,
// so there are no atomics and the result is the same every time. Without COMBINE the last one wins.

KERNEL scatter(INPUT updates, INPUT targets, INPUT order, OUTPUT y, MAP entry_of,
               MAP update_start, MAP update_place, MAP y_start, MAP y_place, int count, int length) {
    if (GLOBAL_ID >= count) return;
    int entry = entry_of(GLOBAL_ID), first = entry - MODULO(entry, length);
    int target = targets_load(entry);
    if (entry > first && targets_load(entry - 1) == target) return;

    int from = update_start(GLOBAL_ID), to = y_start(GLOBAL_ID) + y_place(target);
    y_type value = y_load(to);
    for (; entry < first + length && targets_load(entry) == target; ++entry) {
        int origin = order_load(entry);
        y_type update = updates_load(from + update_place(origin));
#ifdef COMBINE
        value = COMBINE(value, update);
#else
        value = update;
#endif
    }
    y_store(to, value);
}

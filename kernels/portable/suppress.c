// Greedy non-maximum suppression. A workgroup takes one class of one image. In each round it finds the
// best box that is left, and strikes out those that overlap it, by setting their score in `left`
// to -INFINITY. A thread alone touches the scores of every WG-th box.

#include "team.h"

#define CORNER(box, coordinate) boxes_load(boxes_at(picture, box, coordinate))

KERNEL suppress(INPUT boxes, INPUT scores, INPUT overlap, OUTPUT left, OUTPUT y, int limit) {
    SHARED float bests[WG];
    SHARED int finds[WG];
    int picture = DIVIDE(GROUP_ID, scores_size1), count = scores_size2, first = GROUP_ID * count;
    for (int box = LID; box < count; box += WG)
        left_store(first + box, scores_load(scores_row(GROUP_ID) + box * scores_step));

    int place = 0;
    for (int chosen = 0; place < limit && chosen < count; ++place) {
        float own_best = -INFINITY;
        chosen = count;
        for (int box = LID; box < count; box += WG)
            if (left_load(first + box) > own_best) {
                own_best = left_load(first + box);
                chosen = box;
            }
        float best = own_best;
        COMBINE_TEAM(best, fmax, bests)
        if (own_best < best) chosen = count;
        COMBINE_TEAM(chosen, min, finds)
        if (LID == 0) y_store(y_row(GROUP_ID) + place * y_step, chosen < count ? chosen : -1);

        for (int box = LID; box < count && chosen < count; box += WG) {
            if (left_load(first + box) == -INFINITY) continue;
            float common_area = 1.0f, area = 1.0f, chosen_area = 1.0f;
            UNROLL for (int axis = 0; axis < 2; ++axis) {
                float low = CORNER(box, axis), high = CORNER(box, axis + 2);
                float chosen_low = CORNER(chosen, axis), chosen_high = CORNER(chosen, axis + 2);
                common_area *= fmax(fmin(high, chosen_high) - fmax(low, chosen_low), 0.0f);
                area *= high - low;
                chosen_area *= chosen_high - chosen_low;
            }
            bool overlaps = common_area / (area + chosen_area - common_area) > overlap_load(0);
            if (box == chosen || overlaps) left_store(first + box, -INFINITY);
        }
    }
    for (int rest = place + LID; rest < limit; rest += WG) y_store(y_row(GROUP_ID) + rest * y_step, -1);
}

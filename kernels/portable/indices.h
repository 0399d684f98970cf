// Reads the AXES coordinates that start at `at` in the tensor `indices`, and declares `linear`: their
// row-major count over the indexed axes, whose lengths are in `sizes`. A negative coordinate counts
// from the end. One that is out of range is clamped, and raises the flag `fault`.

#define READ_INDEX(linear, at)                                                      \
    int linear = 0;                                                                 \
    UNROLL for (int axis_ = 0; axis_ < AXES; ++axis_) {                             \
        int size_ = sizes_load(axis_);                                              \
        indices_type index_ = indices_load((at) + axis_ * indices_step);            \
        if (index_ < indices_convert(0)) index_ += indices_convert(size_);          \
        if (index_ < indices_convert(0) || index_ >= indices_convert(size_)) {      \
            index_ = indices_convert(index_ < indices_convert(0) ? 0 : size_ - 1);  \
            fault_store(0, 1);                                                      \
        }                                                                           \
        linear = linear * size_ + to_int(index_);                                   \
    }

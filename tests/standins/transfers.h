// Moves and reduces the data of NCCL's calls, through a file that the ranks have mapped.
#pragma once
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <set>
#include <vector>

#include "standin.h"

namespace standin {

constexpr int MOST_RANKS = 16;
constexpr size_t SLOT = 64 << 10;

// One direction between two ranks. `total` is the whole message's length, which both ends must agree on.
struct Mailbox {
    std::atomic<size_t> filled;
    size_t total;
    char bytes[SLOT];
};

struct Mail {
    Mailbox boxes[MOST_RANKS][MOST_RANKS];

    static Mail *in(int file) {
        if (ftruncate(file, std::max<off_t>(sizeof(Mail), lseek(file, 0, SEEK_END)))) reject("the ranks cannot meet");
        return (Mail *)mmap(nullptr, sizeof(Mail), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
};

struct Message {
    Mailbox *box;
    bool is_send;
    char *bytes;
    size_t length, done = 0;

    bool advance() {
        while (done < length && (box->filled == 0) == is_send) {
            const size_t piece = std::min(SLOT, length - done);
            if (is_send) memcpy(box->bytes, bytes + done, piece), box->total = length;
            else if (box->total != length) reject("a send and its receive differ in size");
            else memcpy(bytes + done, box->bytes, piece);
            box->filled = is_send ? piece : 0;
            done += piece;
        }
        return done == length;
    }
};

// One call or a group of them, as a stream's work.
struct Transfer {
    std::vector<Message> messages;
    std::vector<std::function<void()>> reductions;

    void add(const Transfer &other) {
        messages.insert(messages.end(), other.messages.begin(), other.messages.end());
        reductions.insert(reductions.end(), other.reductions.begin(), other.reductions.end());
    }

    // Messages between two ranks keep their order.
    bool operator()() {
        std::set<std::pair<Mailbox *, bool>> busy;
        for (Message &message : messages)
            if (!busy.count({message.box, message.is_send}) && !message.advance()) busy.insert({message.box, message.is_send});
        if (!busy.empty()) return false;
        for (const auto &reduction : reductions) reduction();
        return true;
    }
};

inline size_t width(ncclDataType_t type) { return (const size_t[]){1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1}[type]; }

struct Brain {
    uint16_t bits;
    Brain(float value = 0) : bits((std::bit_cast<uint32_t>(value) + 0x7fff + (std::bit_cast<uint32_t>(value) >> 16 & 1)) >> 16) {}
    operator float() const { return std::bit_cast<float>(uint32_t(bits) << 16); }
};

// Rounds to the nearest of the finite values, by trying each.
template <int MANTISSA> struct Tiny {
    uint8_t bits = 0;
    Tiny(float value = 0) {
        const int finite = MANTISSA == 3 ? 0x7f : 0x7c;
        while (bits + 1 < finite && std::abs(value) - magnitude(bits) > magnitude(bits + 1) - std::abs(value)) bits++;
        bits |= std::signbit(value) << 7;
    }
    static float magnitude(int code) {
        const int exponent = code >> MANTISSA, bias = MANTISSA == 3 ? 7 : 15, fraction = code & ((1 << MANTISSA) - 1);
        return std::ldexp(float(exponent ? fraction + (1 << MANTISSA) : fraction), std::max(exponent, 1) - bias - MANTISSA);
    }
    operator float() const { return bits & 0x80 ? -magnitude(bits & 0x7f) : magnitude(bits); }
};

// As NCCL does, a floating-point average scales each input by 1/n in the element type and then sums.
template <typename T> void reduce_as(char *output, const char *inputs, size_t count, int ranks, ncclRedOp_t op) {
    const bool prescales = op == ncclAvg && !std::is_integral_v<T>;
    for (size_t index = 0; index < count; index++) {
        auto input = [&](int rank) {
            const T value = ((const T *)inputs)[rank * count + index];
            return prescales ? T(value * T(1.0 / ranks)) : value;
        };
        T result = input(0);
        for (int rank = 1; rank < ranks; rank++) {
            const T next = input(rank);
            result = op == ncclProd ? T(result * next) : op == ncclMin ? std::min(result, next) : op == ncclMax ? std::max(result, next) : T(result + next);
        }
        ((T *)output)[index] = op == ncclAvg && !prescales ? T(result / T(ranks)) : result;
    }
}

// One rank of a communicator. It checks each call's pointers.
struct Member {
    int rank, ranks;
    Mail *mail;

    Transfer send(const void *input, size_t count, ncclDataType_t type, int peer) const {
        return {{to(peer, behind(input, count * width(type)), count * width(type))}};
    }
    Transfer receive(void *output, size_t count, ncclDataType_t type, int peer) const {
        return {{from(peer, behind(output, count * width(type)), count * width(type))}};
    }
    Transfer all_reduce(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op) const {
        return reduction(input, output, count, 0, type, op, [](int) { return true; });
    }
    Transfer reduce(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op, int root) const {
        return reduction(input, output, count, 0, type, op, [=](int peer) { return peer == root; });
    }
    Transfer reduce_scatter(const void *input, void *output, size_t count, ncclDataType_t type, ncclRedOp_t op) const {
        return reduction(input, output, count, count * width(type), type, op, [](int) { return true; });
    }
    Transfer all_gather(const void *input, void *output, size_t count, ncclDataType_t type) const {
        const size_t bytes = count * width(type);
        char *own = behind(input, bytes), *all = behind(output, ranks * bytes);
        if (own >= all && own < all + ranks * bytes && own != all + rank * bytes) reject("buffers overlap, but not as NCCL's in-place rule says");
        Transfer transfer;
        for (int peer = 0; peer < ranks; peer++) transfer.add({{to(peer, own, bytes), from(peer, all + peer * bytes, bytes)}});
        return transfer;
    }
    Transfer broadcast(const void *input, void *output, size_t count, ncclDataType_t type, int root) const {
        Transfer transfer = receive(output, count, type, root);
        for (int peer = 0; rank == root && peer < ranks; peer++) transfer.add(send(input, count, type, peer));
        return transfer;
    }

  private:
    Message to(int peer, char *bytes, size_t length) const { return {&mail->boxes[rank][checked(peer)], true, bytes, length}; }
    Message from(int peer, char *bytes, size_t length) const { return {&mail->boxes[checked(peer)][rank], false, bytes, length}; }
    int checked(int peer) const { return peer >= 0 && peer < ranks ? peer : (reject("a peer is out of range"), 0); }

    // Sends `count` elements from `input + peer * stride` to each peer that `wants` them, and reduces what arrives.
    Transfer reduction(const void *input, void *output, size_t count, size_t stride, ncclDataType_t type, ncclRedOp_t op,
                       std::function<bool(int)> wants) const {
        const size_t bytes = count * width(type);
        char *own = behind(input, (ranks - 1) * stride + bytes), *result = wants(rank) ? behind(output, bytes) : nullptr;
        const bool overlaps = result && result < own + (ranks - 1) * stride + bytes && own < result + bytes;
        if (overlaps && result != own + rank * stride) reject("buffers overlap, but not as NCCL's in-place rule says");
        auto arrived = std::make_shared<std::vector<char>>(result ? ranks * bytes : 0);
        static constexpr decltype(&reduce_as<float>) by_type[] = {
            reduce_as<int8_t>,   reduce_as<uint8_t>,  reduce_as<int32_t>, reduce_as<uint32_t>, reduce_as<int64_t>,
            reduce_as<uint64_t>, reduce_as<_Float16>, reduce_as<float>,   reduce_as<double>,   reduce_as<Brain>,
            reduce_as<Tiny<3>>,  reduce_as<Tiny<2>>};
        Transfer transfer{{}, {[=, ranks = ranks] { by_type[type](result, arrived->data(), result ? count : 0, ranks, op); }}};
        for (int peer = 0; peer < ranks; peer++) {
            if (wants(peer)) transfer.messages.push_back(to(peer, own + peer * stride, bytes));
            if (result) transfer.messages.push_back(from(peer, arrived->data() + peer * bytes, bytes));
        }
        return transfer;
    }
};

}  // namespace standin

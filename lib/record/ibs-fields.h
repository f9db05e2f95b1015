/*
 * Where each field of an IBS record lies, as in the kernel's asm/amd-ibs.h. It is all inline, so
 * that reading a field is a shift and a mask.
 */
#pragma once

#include "record/ibs-registers.h"

/* The registers in the order of a record. The last of each kind depends on a capability. */
enum {
	CONTROL,
	RIP,
	DATA,
	DATA2,
	DATA3,
	LINEAR,
	PHYSICAL,
	TARGET
};
enum {
	FETCH_LINEAR = 1,
	FETCH_PHYSICAL,
	FETCH_EXTENDED
};

enum ibs_capability {
	CAPS_AVAILABLE = 1 << 0,
	CAPS_FETCH = 1 << 1,
	CAPS_OP = 1 << 2,
	CAPS_BRANCH_TARGET = 1 << 5,
	CAPS_RIP_CHECK = 1 << 7,
	CAPS_FETCH_EXTENDED = 1 << 9,
	CAPS_DATA4 = 1 << 10,
	CAPS_ZEN4 = 1 << 11,
	CAPS_REMOTE_SOCKET = 1 << 16,
	CAPS_PAGE_SIZE = 1 << 19,
};

enum ibs_condition {
	IF_ZEN4 = 1 << 0,
	IF_LAST_REGISTER = 1 << 1,
	IF_PHYSICAL = 1 << 2,
	IF_RIP = 1 << 3,
	IF_BRANCH = 1 << 4,
	IF_LINEAR = 1 << 5,
	IF_TLB = 1 << 6,
	IF_TLB_HITS = 1 << 7,
	IF_PAGE_SIZE = 1 << 8,
	IF_LINE_STATE = 1 << 9,
	IF_SOCKET = 1 << 10,
	IF_COMPLETED = 1 << 11,
	NO_ERRATUM_1238 = 1 << 12, /* the instruction cache's miss bit is wrong */
	NO_ERRATUM_1293 = 1 << 13, /* prefetches and merged misses leave garbage beyond L1 */
};

static const struct ibs_place {
	uint8_t word;
	uint8_t first;
	uint8_t width;
	uint16_t needs;
} ibs_places[] = {
	[IBS_OP_MAX_COUNT] = { CONTROL, 0, 16, 0 },
	[IBS_OP_L3_MISS_ONLY] = { CONTROL, 16, 1, IF_ZEN4 },
	[IBS_OP_ENABLED] = { CONTROL, 17, 1, 0 },
	[IBS_OP_VALID] = { CONTROL, 18, 1, 0 },
	[IBS_OP_COUNTS_OPS] = { CONTROL, 19, 1, 0 },
	[IBS_OP_COUNT] = { CONTROL, 32, 27, 0 },
	[IBS_OP_RIP] = { RIP, 0, 64, IF_RIP },
	[IBS_OP_COMPLETION_TO_RETIRE] = { DATA, 0, 16, 0 },
	[IBS_OP_TAG_TO_RETIRE] = { DATA, 16, 16, 0 },
	[IBS_OP_RETURN] = { DATA, 34, 1, IF_BRANCH },
	[IBS_OP_TAKEN] = { DATA, 35, 1, IF_BRANCH },
	[IBS_OP_MISPREDICTED] = { DATA, 36, 1, IF_BRANCH },
	[IBS_OP_BRANCH] = { DATA, 37, 1, 0 },
	[IBS_OP_RIP_INVALID] = { DATA, 38, 1, 0 },
	[IBS_OP_FUSED] = { DATA, 39, 1, 0 },
	[IBS_OP_MICROCODE] = { DATA, 40, 1, 0 },
	[IBS_OP_SOURCE] = { DATA2, 0, 3, NO_ERRATUM_1293 },
	[IBS_OP_REMOTE_NODE] = { DATA2, 4, 1, NO_ERRATUM_1293 },
	[IBS_OP_LINE_OWNED] = { DATA2, 5, 1, NO_ERRATUM_1293 | IF_LINE_STATE },
	[IBS_OP_REMOTE_SOCKET] = { DATA2, 9, 1, IF_SOCKET },
	[IBS_OP_LOAD] = { DATA3, 0, 1, 0 },
	[IBS_OP_STORE] = { DATA3, 1, 1, 0 },
	[IBS_OP_TLB_L1_MISS] = { DATA3, 2, 1, IF_TLB },
	[IBS_OP_TLB_L2_MISS] = { DATA3, 3, 1, IF_TLB },
	[IBS_OP_TLB_L1_HIT_2M] = { DATA3, 4, 1, IF_TLB_HITS },
	[IBS_OP_TLB_L1_HIT_1G] = { DATA3, 5, 1, IF_TLB_HITS },
	[IBS_OP_TLB_L2_HIT_2M] = { DATA3, 6, 1, IF_TLB_HITS },
	[IBS_OP_TLB_L2_HIT_1G] = { DATA3, 19, 1, IF_TLB_HITS },
	[IBS_OP_PAGE_SIZE] = { DATA3, 4, 2, IF_PAGE_SIZE | IF_PHYSICAL },
	[IBS_OP_L1_MISS] = { DATA3, 7, 1, 0 },
	[IBS_OP_MISALIGNED] = { DATA3, 8, 1, 0 },
	[IBS_OP_WRITE_COMBINING] = { DATA3, 13, 1, 0 },
	[IBS_OP_UNCACHED] = { DATA3, 14, 1, 0 },
	[IBS_OP_LOCKED] = { DATA3, 15, 1, 0 },
	[IBS_OP_NO_MISS_BUFFER] = { DATA3, 16, 1, 0 },
	[IBS_OP_LINEAR_VALID] = { DATA3, 17, 1, 0 },
	[IBS_OP_PHYSICAL_VALID] = { DATA3, 18, 1, 0 },
	[IBS_OP_L2_MISS] = { DATA3, 20, 1, NO_ERRATUM_1293 },
	[IBS_OP_PREFETCH] = { DATA3, 21, 1, 0 },
	[IBS_OP_WIDTH] = { DATA3, 22, 4, 0 },
	[IBS_OP_OPEN_REQUESTS] = { DATA3, 26, 6, NO_ERRATUM_1293 },
	[IBS_OP_MISS_LATENCY] = { DATA3, 32, 16, 0 },
	[IBS_OP_TLB_REFILL_LATENCY] = { DATA3, 48, 16, 0 },
	[IBS_OP_LINEAR] = { LINEAR, 0, 64, IF_LINEAR },
	[IBS_OP_PHYSICAL] = { PHYSICAL, 0, 64, IF_PHYSICAL },
	[IBS_OP_BRANCH_TARGET] = { TARGET, 0, 64, IF_BRANCH | IF_LAST_REGISTER },

	[IBS_FETCH_MAX_COUNT] = { CONTROL, 0, 16, 0 },
	[IBS_FETCH_COUNT] = { CONTROL, 16, 16, 0 },
	[IBS_FETCH_LATENCY] = { CONTROL, 32, 16, 0 },
	[IBS_FETCH_ENABLED] = { CONTROL, 48, 1, 0 },
	[IBS_FETCH_VALID] = { CONTROL, 49, 1, 0 },
	[IBS_FETCH_COMPLETED] = { CONTROL, 50, 1, 0 },
	[IBS_FETCH_CACHE_MISS] = { CONTROL, 51, 1, NO_ERRATUM_1238 },
	[IBS_FETCH_PHYSICAL_VALID] = { CONTROL, 52, 1, 0 },
	[IBS_FETCH_PAGE_SIZE] = { CONTROL, 53, 2, IF_PAGE_SIZE | IF_PHYSICAL },
	[IBS_FETCH_TLB_L1_MISS] = { CONTROL, 55, 1, 0 },
	[IBS_FETCH_TLB_L2_MISS] = { CONTROL, 56, 1, 0 },
	[IBS_FETCH_RANDOMISED] = { CONTROL, 57, 1, 0 },
	[IBS_FETCH_L2_MISS] = { CONTROL, 58, 1, IF_COMPLETED },
	[IBS_FETCH_L3_MISS_ONLY] = { CONTROL, 59, 1, IF_ZEN4 },
	[IBS_FETCH_OP_CACHE_MISS] = { CONTROL, 60, 1, IF_ZEN4 },
	[IBS_FETCH_L3_MISS] = { CONTROL, 61, 1, IF_ZEN4 },
	[IBS_FETCH_LINEAR] = { FETCH_LINEAR, 0, 64, 0 },
	[IBS_FETCH_PHYSICAL] = { FETCH_PHYSICAL, 0, 64, IF_PHYSICAL },
	[IBS_FETCH_TLB_REFILL_LATENCY] = { FETCH_EXTENDED, 0, 16, IF_LAST_REGISTER },
};

static inline size_t ibs_record_words(enum ibs_kind kind, uint32_t caps)
{
	if (kind == IBS_FETCH)
		return FETCH_EXTENDED + !!(caps & CAPS_FETCH_EXTENDED);
	return TARGET + !!(caps & CAPS_BRANCH_TARGET) + !!(caps & CAPS_DATA4);
}

/* `model` is of an op or a fetch. -EBADMSG if `raw` is too short. */
static inline int ibs_registers_read(const struct ibs_model *model, struct cursor raw,
				     struct ibs_registers *ret)
{
	uint32_t caps = cursor_u32(&raw);
	size_t count = ibs_record_words(model->kind, caps);
	const void *words = cursor_take(&raw, count * sizeof(uint64_t));
	bool known = model->family != 0, zen3_family = model->family == 0x19;
	bool errata = known ? zen3_family && model->model <= 0x0f : !(caps & CAPS_ZEN4);

	if (!words)
		return -EBADMSG;
	*ret = (struct ibs_registers){
		.words = { words, count },
		.caps = caps,
		.known_model = known,
		.errata = errata,
		.since_zen4 = caps & CAPS_ZEN4,
		.may_be_zen3 =
			errata || (zen3_family && model->model >= 0x20 && model->model <= 0x5f),
	};
	return 0;
}

static inline uint64_t bits_at(uint64_t word, unsigned first, unsigned width)
{
	return (word >> first) & (UINT64_MAX >> (64 - width));
}

/* In these three, `field` is of the record's kind. First, its bits, whatever they are worth. */
static __always_inline uint64_t ibs_bits(const struct ibs_registers *registers,
					 enum ibs_field field)
{
	struct ibs_place place = ibs_places[field];
	bool present = !(place.needs & IF_LAST_REGISTER) || place.word < registers->words.count;
	uint64_t word = present ? words_at(registers->words, place.word) : 0;
	uint64_t bits = bits_at(word, place.first, place.width);

	/* These two outgrew their places. */
	if (field == IBS_OP_MAX_COUNT)
		bits |= bits_at(word, 20, 7) << place.width;
	if (field == IBS_OP_SOURCE && registers->since_zen4)
		bits |= bits_at(word, 6, 2) << place.width;
	return bits;
}

static inline uint32_t when(bool holds, uint32_t conditions)
{
	return holds ? conditions : 0;
}

/* These give those of the conditions `asked` that hold, and work no other out. */
#define ASK(condition, holds) when((asked & (condition)) && (holds), condition)

static __always_inline uint32_t op_conditions(const struct ibs_registers *registers, uint32_t asked)
{
	bool physical = ibs_bits(registers, IBS_OP_PHYSICAL_VALID);
	bool garbled = registers->errata && (ibs_bits(registers, IBS_OP_NO_MISS_BUFFER) ||
					     ibs_bits(registers, IBS_OP_PREFETCH));
	uint64_t source = ibs_bits(registers, IBS_OP_SOURCE);
	uint32_t caps = registers->caps;

	return ASK(IF_LAST_REGISTER, caps & CAPS_BRANCH_TARGET) |
	       ASK(IF_RIP, !(caps & CAPS_RIP_CHECK) || !ibs_bits(registers, IBS_OP_RIP_INVALID)) |
	       ASK(IF_BRANCH, ibs_bits(registers, IBS_OP_BRANCH)) |
	       ASK(IF_LINEAR, ibs_bits(registers, IBS_OP_LINEAR_VALID)) |
	       ASK(IF_PHYSICAL, physical) | ASK(IF_TLB, physical || !(caps & CAPS_PAGE_SIZE)) |
	       ASK(IF_PAGE_SIZE, caps & CAPS_PAGE_SIZE) |
	       ASK(IF_TLB_HITS, !(caps & CAPS_PAGE_SIZE)) |
	       ASK(IF_LINE_STATE,
		   source == 2 || (registers->since_zen4 && (source == 1 || source == 5))) |
	       ASK(IF_SOCKET, caps & CAPS_REMOTE_SOCKET) | ASK(NO_ERRATUM_1293, !garbled) |
	       ASK(IF_ZEN4, registers->since_zen4);
}

static __always_inline uint32_t fetch_conditions(const struct ibs_registers *registers,
						 uint32_t asked)
{
	return ASK(IF_LAST_REGISTER, registers->caps & CAPS_FETCH_EXTENDED) |
	       ASK(IF_PHYSICAL, ibs_bits(registers, IBS_FETCH_PHYSICAL_VALID)) |
	       ASK(IF_COMPLETED, ibs_bits(registers, IBS_FETCH_COMPLETED)) |
	       ASK(IF_PAGE_SIZE, registers->known_model || !registers->errata) |
	       ASK(NO_ERRATUM_1238, !registers->errata) | ASK(IF_ZEN4, registers->since_zen4);
}

/* False if the CPU lacks the field, or a valid bit or an erratum disowns it. */
static __always_inline bool ibs_has(const struct ibs_registers *registers, enum ibs_field field)
{
	uint32_t needs = ibs_places[field].needs;

	return needs == (field >= IBS_FETCH_MAX_COUNT ? fetch_conditions(registers, needs)
						      : op_conditions(registers, needs));
}

/* The field in its unit, or 0 if it is disowned or its code is reserved. */
static __always_inline uint64_t ibs_value(const struct ibs_registers *registers,
					  enum ibs_field field)
{
	static const uint32_t pages[4] = { 4 * KIB, 2 * MIB, GIB };
	/* With this erratum, the page sizes of a fetch have other codes. */
	static const uint32_t pages_1347[4] = { 4 * KIB, 16 * KIB, 2 * MIB, GIB };
	uint64_t bits = ibs_bits(registers, field);

	if (!ibs_has(registers, field))
		return 0;
	switch (field) {
	case IBS_OP_MAX_COUNT:
	case IBS_FETCH_MAX_COUNT:
	case IBS_FETCH_COUNT:
		return bits * 16;
	case IBS_OP_WIDTH:
		return (UINT64_C(1) << bits) / 2;
	case IBS_OP_PAGE_SIZE:
		return pages[bits];
	case IBS_FETCH_PAGE_SIZE:
		return registers->errata ? pages_1347[bits] : pages[bits];
	default:
		return bits;
	}
}

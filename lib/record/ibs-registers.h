/* The fields of the registers in an IBS raw record, and whether the CPU stands by each. */
#pragma once

#include "record/record.h"

enum ibs_kind {
	IBS_NONE,
	IBS_OP,
	IBS_FETCH,
	IBS_UNDESCRIBED, /* its capture does not say, so each record must: see ibs_recognise() */
};

/*
 * All that decoding must know of an event. Family and model select errata. If they are 0, every
 * erratum applies that the record's capabilities leave possible.
 */
struct ibs_model {
	enum ibs_kind kind;
	uint32_t family;
	uint32_t model;
};

/* Latencies are in cycles, sizes in bytes. */
enum ibs_field {
	IBS_OP_MAX_COUNT,
	IBS_OP_L3_MISS_ONLY,
	IBS_OP_ENABLED,
	IBS_OP_VALID,
	IBS_OP_COUNTS_OPS,
	IBS_OP_COUNT,
	IBS_OP_RIP,
	IBS_OP_COMPLETION_TO_RETIRE,
	IBS_OP_TAG_TO_RETIRE,
	IBS_OP_RETURN,
	IBS_OP_TAKEN,
	IBS_OP_MISPREDICTED,
	IBS_OP_BRANCH,
	IBS_OP_RIP_INVALID,
	IBS_OP_FUSED,
	IBS_OP_MICROCODE,
	IBS_OP_SOURCE, /* this and the next three mean something only for a load */
	IBS_OP_REMOTE_NODE,
	IBS_OP_LINE_OWNED, /* else modified */
	IBS_OP_REMOTE_SOCKET,
	IBS_OP_LOAD,
	IBS_OP_STORE,
	IBS_OP_TLB_L1_MISS,
	IBS_OP_TLB_L2_MISS,
	IBS_OP_TLB_L1_HIT_2M,
	IBS_OP_TLB_L1_HIT_1G,
	IBS_OP_TLB_L2_HIT_2M,
	IBS_OP_TLB_L2_HIT_1G,
	IBS_OP_PAGE_SIZE, /* replaces those four from Zen 5 on */
	IBS_OP_L1_MISS,
	IBS_OP_MISALIGNED,
	IBS_OP_WRITE_COMBINING,
	IBS_OP_UNCACHED,
	IBS_OP_LOCKED,
	IBS_OP_NO_MISS_BUFFER, /* an earlier miss was already fetching the line */
	IBS_OP_LINEAR_VALID,
	IBS_OP_PHYSICAL_VALID,
	IBS_OP_L2_MISS,
	IBS_OP_PREFETCH,
	IBS_OP_WIDTH,
	IBS_OP_OPEN_REQUESTS,
	IBS_OP_MISS_LATENCY,
	IBS_OP_TLB_REFILL_LATENCY,
	IBS_OP_LINEAR,
	IBS_OP_PHYSICAL,
	IBS_OP_BRANCH_TARGET,

	IBS_FETCH_MAX_COUNT,
	IBS_FETCH_COUNT,
	IBS_FETCH_LATENCY,
	IBS_FETCH_ENABLED,
	IBS_FETCH_VALID,
	IBS_FETCH_COMPLETED,
	IBS_FETCH_CACHE_MISS,
	IBS_FETCH_PHYSICAL_VALID,
	IBS_FETCH_PAGE_SIZE,
	IBS_FETCH_TLB_L1_MISS,
	IBS_FETCH_TLB_L2_MISS,
	IBS_FETCH_RANDOMISED,
	IBS_FETCH_L2_MISS,
	IBS_FETCH_L3_MISS_ONLY,
	IBS_FETCH_OP_CACHE_MISS,
	IBS_FETCH_L3_MISS,
	IBS_FETCH_LINEAR,
	IBS_FETCH_PHYSICAL,
	IBS_FETCH_TLB_REFILL_LATENCY,
};

/* A view of a raw record: see ibs-fields.h. */
struct ibs_registers {
	struct words words;
	uint32_t caps;
	bool known_model;
	bool errata;     /* only the first models of Zen 3 have them */
	bool since_zen4; /* which changed the codes of IBS_OP_SOURCE */
	bool may_be_zen3;
};

/* Which kind of IBS record `raw` is, if any, given the address that its sample reports. */
enum ibs_kind ibs_recognise(struct cursor raw, uint64_t ip);

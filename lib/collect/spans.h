/*
 * Hardware streams tell of the same few binaries and heaps again and again. This remembers how
 * stretches of one process's addresses were located, so that most take a comparison and no search.
 */
#pragma once

#include "collect/cpu-table.h"
#include "collect/tally.h"

#define N_SPANS 256
#define DATA_SPAN_BITS 20

/* No span crosses a multiple of its kind's size. */
struct span {
	uint64_t start;
	uint32_t size; /* 0 for code without spots, so that one comparison tells of success */
	uint32_t id;   /* for code, the spot of its start; for data, its area */
};

/* Starts zeroed. */
struct spans {
	struct cpu_table *table;
	uint64_t mappings; /* the address space's version */
	uint64_t serial;   /* the process's */
	bool has_code;
	bool has_spotless;
	bool has_data;
	struct span code[N_SPANS];
	struct span data[N_SPANS];
	uint32_t spotless[N_SPANS]; /* the sizes of the spans of code without spots */
};

/*
 * Must come before the table is freed, and before an address may come to mean something else in any
 * way but by a change of mappings.
 */
void spans_forget(struct spans *spans);

static inline void spans_enter(struct spans *spans, struct cpu_table *table,
			       const struct running *running)
{
	uint64_t mappings = running->space ? running->space->version : 0;

	if (spans->table == table && spans->mappings == mappings &&
	    spans->serial == running->serial)
		return;
	spans_forget(spans);
	spans->table = table;
	spans->mappings = mappings;
	spans->serial = running->serial;
}

uint32_t spans_learn_code(struct spans *spans, struct viewpoint *view, uint64_t address);
uint32_t spans_learn_data(struct spans *spans, struct viewpoint *view, uint64_t address);

static inline size_t code_span_index(uint64_t address)
{
	return (address >> SPOT_OFFSET_BITS) % N_SPANS;
}

/* False if the address is not known, or has no spot. */
static inline bool spans_recall_spot(const struct spans *spans, uint64_t address, uint64_t *ret)
{
	const struct span *span = &spans->code[code_span_index(address)];
	uint64_t offset = address - span->start;

	if (UNLIKELY(offset >= span->size))
		return false;
	*ret = span->id + offset;
	return true;
}

/* As locate_any(), but 0 for code that may not stay where it is, or if the table is full. */
static inline uint32_t spans_find_spot(struct spans *spans, struct viewpoint *view,
				       uint64_t address)
{
	uint64_t spot;

	return spans_recall_spot(spans, address, &spot) ? spot
							: spans_learn_code(spans, view, address);
}

/* The id of a data address's area, or 0 if the table has no room for it. */
static inline uint32_t spans_find_area(struct spans *spans, struct viewpoint *view,
				       uint64_t address)
{
	const struct span *span = &spans->data[(address >> DATA_SPAN_BITS) % N_SPANS];

	return address - span->start < span->size ? span->id
						  : spans_learn_data(spans, view, address);
}

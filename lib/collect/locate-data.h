/* From the address that a load or store touched to what struct access_row keeps of it. */
#pragma once

#include "collect/reach.h"

enum area_kind {
	AREA_UNKNOWN,
	AREA_PAGES, /* each page is a space of its own */
	AREA_SHARED_FILE,
	AREA_VARIABLES,
};

/* Memory whose addresses all follow one rule. */
struct data_area {
	struct binary *binary; /* borrowed; NULL if nothing is known to be there */
	uint64_t space;
	uint64_t bias; /* an address less its offset */
	uint64_t kind; /* enum area_kind */
};

struct data_place {
	struct place place; /* of kind FRAME_DATA, or FRAME_NONE if nothing is known to be there */
	uint64_t space;
	uint64_t offset;
};

/* Cuts `reach` wherever the area may end within a mapping, or within a gap between two. */
struct data_area locate_data(struct viewpoint *view, uint64_t address, struct reach *reach);

struct data_place data_place_in(const struct data_area *area, uint64_t address);

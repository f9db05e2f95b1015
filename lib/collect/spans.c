#include "collect/spans.h"

#include "collect/reach.h"

void spans_forget(struct spans *spans)
{
	if (spans->has_code)
		memset(spans->code, 0, sizeof(spans->code));
	if (spans->has_spotless)
		memset(spans->spotless, 0, sizeof(spans->spotless));
	if (spans->has_data)
		memset(spans->data, 0, sizeof(spans->data));
	spans->has_code = spans->has_spotless = spans->has_data = false;
}

/* Up to where locator_is_kernel_address() or the process's mapping changes. */
static struct reach reach_of(const struct viewpoint *view, uint64_t address, unsigned bits)
{
	uint64_t mask = (UINT64_C(1) << bits) - 1;
	struct reach reach = { address & mask, ~address & mask };

	reach_cut(&reach, address, view->locator->recorded_base);
	reach_cut_mappings(&reach, view->locator->modules, address);
	reach_cut_mappings(&reach, view->running->space, address);
	return reach;
}

/* A sample that cannot wait goes without names that the next one may get. */
static bool is_final(const struct viewpoint *view)
{
	return !view->pending && !(view->impatient && view->locator->live);
}

static struct span span_of(uint64_t address, struct reach reach, uint32_t id)
{
	return (struct span){ address - reach.below, reach.below + 1 + reach.above, id };
}

static void cut_at_segments(struct reach *reach, const struct viewpoint *view, uint64_t address)
{
	const struct mapping *mapping = address_space_find(view->running->space, address);

	if (!mapping || !mapping->file || !mapping->file->binary)
		return;

	const struct binary_info *info = binary_info(mapping->file->binary);

	for (size_t i = 0; i < info->n_segments; i++)
		reach_cut_extent(reach, address - mapping->start + mapping->offset,
				 info->segments[i].offset, info->segments[i].file_size);
}

/*
 * Whether all within reach lie as far from the place as from its address, now and later. Generated
 * code and modules come and go unseen, and what is not known of a running machine has no address.
 */
static bool is_lasting(const struct locator *locator, const struct place *place, uint64_t address,
		       struct reach reach)
{
	if (place->kind != FRAME_KERNEL)
		return place->kind == FRAME_NATIVE && (place->binary || !locator->live);
	if (bpf_programs_overlap(locator->programs, address - reach.below, address + reach.above))
		return false;
	return !locator->live ||
	       (locator->kernel && place->binary == kernel_image(locator->kernel));
}

/* The spot of the start of the address's page, or 0. */
static uint32_t find_page(struct cpu_table *table, struct viewpoint *view, uint64_t address,
			  struct reach *ret_reach)
{
	const struct locator *locator = view->locator;
	struct place page = locate_any(view, address);
	struct reach reach = reach_of(view, address, SPOT_OFFSET_BITS);

	cut_at_segments(&reach, view, address);
	if (locator->live && locator->kernel)
		reach_cut_extent(&reach, address, kernel_base(locator->kernel),
				 kernel_size(locator->kernel));
	page.address -= address & SPOT_OFFSET_MASK;
	*ret_reach = reach;
	if (view->pending || !is_lasting(locator, &page, address, reach))
		return 0;
	return tally_add_page(table, &page);
}

uint32_t spans_learn_code(struct spans *spans, struct viewpoint *view, uint64_t address)
{
	size_t index = code_span_index(address);
	struct span *span = &spans->code[index];
	struct reach reach;

	if (address - span->start < spans->spotless[index])
		return 0;

	uint32_t page = find_page(spans->table, view, address, &reach);
	uint32_t spot = page != 0 ? page | (address & SPOT_OFFSET_MASK) : 0;

	if (!is_final(view))
		return spot;
	*span = span_of(address, reach, page != 0 ? spot - reach.below : 0);
	spans->spotless[index] = page != 0 ? 0 : span->size;
	span->size -= spans->spotless[index];
	spans->has_code = true;
	spans->has_spotless |= page == 0;
	return spot;
}

uint32_t spans_learn_data(struct spans *spans, struct viewpoint *view, uint64_t address)
{
	struct reach reach = reach_of(view, address, DATA_SPAN_BITS);
	struct data_area area = locate_data(view, address, &reach);
	uint32_t id = view->pending ? 0 : tally_add_area(spans->table, &area, address);

	if (is_final(view)) {
		spans->data[(address >> DATA_SPAN_BITS) % N_SPANS] = span_of(address, reach, id);
		spans->has_data = true;
	}
	return id;
}

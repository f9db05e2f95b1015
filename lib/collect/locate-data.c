#include "collect/locate-data.h"

#include <elf.h>

/*
 * Anonymous mappings grow and merge, so an offset from their start would move. Their memory is
 * told apart by pages instead, within which addresses are not randomised and so give nothing away.
 */
#define PAGE UINT64_C(4096)

/* A binary's other segments are mapped within a few places of its code. */
#define NEIGHBOURS 6

static uint64_t space_id(const struct locator *locator, uint64_t owner, uint64_t which)
{
	uint64_t words[] = { locator->salt, owner, which };

	return hash_bytes(words, sizeof(words)) | 1;
}

static bool holds(const struct binary *binary, uint64_t address, struct reach *reach)
{
	const struct binary_info *info = binary_info(binary);

	for (size_t i = 0; i < info->n_segments; i++) {
		const struct load_segment *segment = &info->segments[i];

		reach_cut_extent(reach, address, segment->address, segment->memory_size);
		if (address - segment->address < segment->memory_size)
			return true;
	}
	return false;
}

/* The segment that a mapping of code shows. It may fill only part of the mapping's pages. */
static const struct load_segment *code_segment(const struct binary *binary,
					       const struct mapping *code)
{
	const struct binary_info *info = binary_info(binary);

	for (size_t i = 0; i < info->n_segments; i++) {
		const struct load_segment *segment = &info->segments[i];

		if ((segment->flags & PF_X) &&
		    segment->offset + segment->file_size > code->offset &&
		    segment->offset < code->offset + (code->end - code->start))
			return segment;
	}
	return NULL;
}

/* Variables lie as far from the code in the process as they do in the file. */
static bool try_binary(struct viewpoint *view, const struct mapping *code, uint64_t address,
		       struct reach *reach, struct data_area *ret)
{
	struct binary *binary = code->executable && code->file ? locate_binary(view, code) : NULL;
	const struct load_segment *segment = binary ? code_segment(binary, code) : NULL;

	if (!segment)
		return false;

	uint64_t bias = code->start - code->offset + segment->offset - segment->address;

	if (!holds(binary, address - bias, reach))
		return false;
	*ret = (struct data_area){
		.binary = binary,
		.space = space_id(view->locator, view->running->serial, bias),
		.bias = bias,
		.kind = AREA_VARIABLES,
	};
	return true;
}

static bool find_variable(struct viewpoint *view, uint64_t address, struct reach *reach,
			  struct data_area *ret)
{
	const struct address_space *space = view->running->space;
	size_t at = address_space_search(space, address);

	for (size_t i = at - MIN(at, NEIGHBOURS); space && i < MIN(space->count, at + 3); i++)
		if (try_binary(view, &space->mappings[i], address, reach, ret))
			return true;
	return false;
}

static struct data_area in_pages(struct viewpoint *view, uint64_t owner, struct binary *region)
{
	return (struct data_area){
		.binary = region,
		.space = space_id(view->locator, ~owner, 0),
		.kind = AREA_PAGES,
	};
}

static struct data_area in_file(struct viewpoint *view, const struct mapping *mapping)
{
	const struct mapped_file *file = mapping->file;
	uint64_t device = (uint64_t)file->major << 32 | file->minor;
	struct binary *binary = locator_unread(view->locator, file->path);

	if (!mapping->shared || file->inode == 0)
		return in_pages(view, view->running->serial, binary);
	/* Processes that share a file share its cache lines, wherever each has mapped it. */
	return (struct data_area){
		.binary = binary,
		.space = space_id(view->locator, space_id(view->locator, device, file->inode), 0),
		.bias = mapping->start - mapping->offset,
		.kind = AREA_SHARED_FILE,
	};
}

struct data_area locate_data(struct viewpoint *view, uint64_t address, struct reach *reach)
{
	struct binary *const *regions = view->locator->regions;
	const struct mapping *mapping = address_space_find(view->running->space, address);
	uint64_t owner = view->running->serial;
	struct data_area result = { 0 };

	reach_cut_extent(reach, address, 0, 1);
	if (address == 0)
		return result;
	if (locator_is_kernel_address(view->locator, address))
		return in_pages(view, 0, regions[REGION_KERNEL]);
	if (mapping && mapping->file && mapping->shared)
		return in_file(view, mapping);
	if (find_variable(view, address, reach, &result))
		return result;
	if (!mapping)
		return in_pages(view, owner, NULL);
	if (mapping->file)
		return in_file(view, mapping);
	if (mapping->kind == MAPPING_HEAP)
		return in_pages(view, owner, regions[REGION_HEAP]);
	return in_pages(view, owner,
			regions[mapping->kind == MAPPING_STACK ? REGION_STACK : REGION_ANONYMOUS]);
}

struct data_place data_place_in(const struct data_area *area, uint64_t address)
{
	struct data_place result = {
		.place = { .binary = area->binary, .kind = area->binary ? FRAME_DATA : FRAME_NONE },
		.space = area->space,
		.offset = address - area->bias,
	};

	if (area->kind == AREA_VARIABLES)
		result.place.address = result.offset;
	if (area->kind == AREA_PAGES) {
		uint64_t page[] = { area->space, address / PAGE };

		result.space = hash_bytes(page, sizeof(page)) | 1;
		result.offset = address % PAGE;
	}
	return result;
}

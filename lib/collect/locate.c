#include "collect/locate.h"

#include "base/clock.h"

#define UNREAD_MAX 65536
#define MODULES_MAX 16384
#define KERNEL_MAPPING "[kernel.kallsyms]"

struct unread_entry {
	uint64_t path_hash;
	struct binary *binary;
};

int locator_init(struct locator *locator, const struct file_source *source,
		 struct bpf_programs *programs, const struct notifier *notifier)
{
	static const char *const region_names[N_REGIONS] = {
		[REGION_ANONYMOUS] = "[anon]",
		[REGION_HEAP] = "[heap]",
		[REGION_STACK] = "[stack]",
		[REGION_KERNEL] = "[kernel]",
	};
	uint64_t now = monotonic_nsec();
	struct error err;

	*locator = (struct locator){
		.live = !source->build_id,
		.unread = hashmap_make(sizeof(uint64_t), sizeof(struct unread_entry), UNREAD_MAX),
		.salt = hash_bytes(&now, sizeof(now)),
		.module_budget = MODULES_MAX,
	};
	file_set_init(&locator->files, source);
	for (enum region region = 0; region < N_REGIONS; region++) {
		locator->regions[region] = binary_new_unread(region_names[region], NULL);
		if (!locator->regions[region])
			return -ENOMEM;
	}
	if (!programs)
		programs = locator->own_programs = bpf_programs_new("/");
	if (!programs)
		return -ENOMEM;
	locator->programs = programs;
	bpf_programs_doubt(programs);
	if (locator->live &&
	    kernel_load("/", loader_cache(source->loader), &locator->kernel, &err) < 0)
		notify(notifier, "Kernel functions will have no names: %s", err.message);
	return 0;
}

static void drop_unread(struct locator *locator)
{
	HASHMAP_FOREACH(struct unread_entry, entry, &locator->unread)
		binary_unref(entry->binary);
	hashmap_deinit(&locator->unread);
}

void locator_deinit(struct locator *locator)
{
	drop_unread(locator);
	address_space_unref(locator->modules);
	binary_unref(locator->recorded_kernel);
	for (enum region region = 0; region < N_REGIONS; region++)
		binary_unref(locator->regions[region]);
	kernel_freep(&locator->kernel);
	bpf_programs_freep(&locator->own_programs);
	file_set_deinit(&locator->files);
}

void locator_refresh(struct locator *locator)
{
	drop_unread(locator);
	held_files_sweep(&locator->files.held, monotonic_nsec());
	if (locator->kernel)
		kernel_rest(locator->kernel);
}

struct binary *locator_unread(struct locator *locator, const char *path)
{
	uint64_t hash = hash_bytes(path, strlen(path));
	struct unread_entry *entry = hashmap_ensure(&locator->unread, &hash, NULL);

	if (entry && !entry->binary)
		entry->binary = binary_new_unread(path, NULL);
	return entry ? entry->binary : NULL;
}

/* ---- The kernel ---- */

static struct build_id_text recorded_build_id(const struct locator *locator,
					      const struct sideband_mmap *mmap, const char *path)
{
	const struct file_source *source = &locator->files.source;
	struct build_id id = mmap->build_id;

	if (id.size == 0)
		(void)source->build_id(source->userdata, path, &id);
	return build_id_format(&id);
}

static void map_kernel_image(struct locator *locator, const struct sideband_mmap *mmap)
{
	struct build_id_text id = recorded_build_id(locator, mmap, KERNEL_MAPPING);
	CLEANUP(kernel_freep) struct kernel *own = NULL;

	if (locator->recorded_kernel)
		return;
	/* The offset is the address of the symbol that the path ends in, or 0 if it was hidden. */
	locator->recorded_base = mmap->offset;
	if (*id.text && mmap->offset != 0 && streq(mmap->path, KERNEL_MAPPING "_text") &&
	    kernel_load("/", NULL, &own, NULL) == 0 &&
	    streq(binary_info(kernel_image(own))->build_id, id.text)) {
		locator->recorded_kernel = binary_ref(kernel_image(own));
		locator->kernel = TAKE_PTR(own);
	} else {
		locator->recorded_kernel = binary_new_unread("[kernel]", id.text);
	}
}

static void map_module(struct locator *locator, const struct sideband_mmap *mmap)
{
	CLEANUP(mapped_file_unrefp)
	struct mapped_file *file = file_set_get(&locator->files, mmap, 0);
	const char *base = basename(mmap->path);
	struct mapping mapping = {
		.start = mmap->start,
		.end = add_saturating(mmap->start, mmap->size),
		.file = file,
		.executable = true,
	};
	char name[NAME_MAX];

	if (!file)
		return;
	/* perf gives "/lib/modules/.../name.ko.xz" where it finds the file, else "[name]". */
	base += *base == '[';
	snprintf(name, sizeof(name), "[%.*s]", (int)strcspn(base, ".]"), base);
	if (!file->binary)
		file->binary =
			binary_new_unread(name, recorded_build_id(locator, mmap, mmap->path).text);
	(void)address_space_map(&locator->modules, &mapping, &locator->module_budget);
}

void locator_map_kernel(struct locator *locator, const struct sideband_mmap *mmap)
{
	if (locator->live)
		return;
	if (startswith(mmap->path, KERNEL_MAPPING))
		map_kernel_image(locator, mmap);
	else
		map_module(locator, mmap);
}

bool locator_is_kernel_address(const struct locator *locator, uint64_t address)
{
	/* A 32-bit kernel has the top of the same four gigabytes, with modules below it on Arm. */
	return address >> 63 || address_space_find(locator->modules, address) ||
	       (locator->recorded_base != 0 && address >= locator->recorded_base);
}

enum kernel_role locator_kernel_role(const struct locator *locator, uint64_t address)
{
	if (!locator->kernel)
		return KERNEL_OTHER;
	if (!locator->live)
		address += kernel_base(locator->kernel) - locator->recorded_base;
	return kernel_role(locator->kernel, address);
}

static void locate_recorded_kernel(const struct locator *locator, struct place *place)
{
	const struct mapping *module = address_space_find(locator->modules, place->address);

	if (module) {
		place->binary = module->file->binary;
		place->address -= module->start;
	} else if (place->address >= locator->recorded_base) {
		place->binary = locator->recorded_kernel ?: locator->regions[REGION_KERNEL];
		place->address -= locator->recorded_base;
	}
}

struct place locate_kernel(struct locator *locator, uint64_t address, bool is_return)
{
	struct place place = {
		.address = address - is_return,
		.kind = FRAME_KERNEL,
		.flags = is_return ? FRAME_RETURN : 0,
	};

	place.binary = bpf_programs_locate(locator->programs, place.address, locator->time,
					   &place.address);
	if (!place.binary && !locator->live)
		locate_recorded_kernel(locator, &place);
	else if (!place.binary && locator->kernel)
		place.binary = kernel_locate(locator->kernel, place.address, locator->time,
					     &place.address);
	/* A raw pointer would tell every reader of the store where the kernel lies. */
	if (locator->live && !place.binary)
		return (struct place){ .kind = FRAME_KERNEL };
	place.address += is_return;
	return place;
}

/* ---- User space ---- */

struct binary *locate_binary(struct viewpoint *view, const struct mapping *mapping)
{
	struct mapped_file *file = mapping->file;

	if (!file->has_tables) {
		const struct running *running = view->running;
		struct file_user user = {
			.serial = running->serial,
			.pid = view->pid,
			.parent = running->parent,
			.cgroup = running->identity ? running->identity->cgroup : NULL,
			.start = mapping->start,
			.end = mapping->end,
		};

		file_set_load(&view->locator->files, file, &user);
	}
	if (file->loading && !view->impatient) {
		view->pending = file;
		return NULL;
	}
	return file->binary ?: locator_unread(view->locator, file->path);
}

/* Some runtimes put their compiled code in memory that the kernel shows as a file. */
static bool is_memory(const struct mapped_file *file)
{
	return file->binary && !file->has_tables &&
	       (startswith(file->path, "/memfd:") || startswith(file->path, "/dev/zero") ||
		startswith(file->path, "/SYSV") || startswith(file->path, "/anon_hugepage"));
}

static enum code_place find_code(struct viewpoint *view, uint64_t address, struct place *ret)
{
	const struct mapping *mapping = address_space_find(view->running->space, address);

	if (!mapping || !mapping->executable)
		return CODE_UNMAPPED;
	ret->binary = mapping->file ? locate_binary(view, mapping) : NULL;
	if (!mapping->file || is_memory(mapping->file)) {
		ret->kind = FRAME_JIT;
		ret->binary = view->locator->regions[REGION_ANONYMOUS];
		ret->address = address - mapping->start;
		return CODE_ANONYMOUS;
	}

	uint64_t offset = address - mapping->start + mapping->offset;

	if (ret->binary && !binary_address(ret->binary, offset, &ret->address)) {
		ret->binary = locator_unread(view->locator, mapping->file->path);
		ret->address = offset;
	}
	if (ret->binary)
		return CODE_BINARY;
	return view->pending ? CODE_PENDING : CODE_UNMAPPED;
}

static void make_jit_site(const struct viewpoint *view, uint64_t address, struct place *place)
{
	struct jit_sighting sighting = {
		.running = view->running,
		.pid = view->pid,
		.time = view->time,
		.address = address,
		.offset = place->address,
	};

	if (view->pending)
		return;
	if (view->jit.live
		    ? jit_add_site(view->jit.live, view->sites, &sighting, &place->address)
		    : view->jit.recorded && recorded_maps_add_site(view->jit.recorded, view->sites,
								   &sighting, &place->address))
		place->flags |= PLACE_JIT_SITE;
}

struct place locate_user(struct viewpoint *view, uint64_t address, bool is_return)
{
	struct place place = { .kind = FRAME_NATIVE, .flags = is_return ? FRAME_RETURN : 0 };

	/* A call that does not return may be the last instruction of its mapping. */
	find_code(view, address - is_return, &place);
	if (place.binary)
		place.address += is_return;
	else
		place.address = view->locator->live ? 0 : address;
	if (place.kind == FRAME_JIT)
		make_jit_site(view, address - is_return, &place);
	return place;
}

struct place locate_any(struct viewpoint *view, uint64_t address)
{
	if (locator_is_kernel_address(view->locator, address))
		return locate_kernel(view->locator, address, false);
	return locate_user(view, address, false);
}

enum code_place locate_for_unwinding(void *userdata, uint64_t address,
				     const struct binary **ret_binary, uint64_t *ret_address)
{
	struct place place = { 0 };
	enum code_place result = find_code(userdata, address, &place);

	if (result == CODE_BINARY) {
		*ret_binary = place.binary;
		*ret_address = place.address;
	}
	return result;
}

/* Runs the initialisers of the PE and Mach-O images that are loaded. */

/* `foreign/elf.rs` writes one into each image, behind a program header of this type. */
enum { DESCRIBES_IMAGE = PT_LOOS + 0x6f6e };
struct image {
    /* Libraries have a lower rank than those that need them. */
    uintptr_t has_started, rank;
    char *start, *only_start;
    uintptr_t size;
    void *library_entry, *program_entry, *thread_storage;
    uintptr_t initialiser_count;
    THEIR_CONVENTION void (*initialisers[])(int, char **, char **, char **);
};

static char *program_arguments[] = {"program", NULL}, *no_environment[] = {NULL};

static void start_as_its_system(struct image *image);

struct search {
    /* An address in the image that is wanted. With none, it is the next one to start. */
    const char *inside;
    struct image *found;
};

static int consider_image(struct dl_phdr_info *object, size_t size, void *data)
{
    struct search *search = data;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        struct image *image = (struct image *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr);
        if (object->dlpi_phdr[i].p_type != DESCRIBES_IMAGE)
            continue;
        if (search->inside ? (uintptr_t)(search->inside - image->start) < image->size
                           : !image->has_started && (!search->found || image->rank < search->found->rank))
            search->found = image;
    }
    return 0;
}

static struct image *find_image(const void *inside)
{
    struct search search = {inside, NULL};
    dl_iterate_phdr(consider_image, &search);
    return search.found;
}

/* The loader calls this for each image, once all that were loaded together are bound. */
EXPORTED void onus_start_images(void)
{
    for (struct image *image; (image = find_image(NULL));) {
        image->has_started = 1;
        if (image->only_start && image->only_start != image->start)
            onus_lack("%s", "an image that runs only at an address that is not free");
        start_as_its_system(image);
        for (uintptr_t i = 0; i < image->initialiser_count; i++)
            image->initialisers[i](1, program_arguments, no_environment, no_environment);
    }
}

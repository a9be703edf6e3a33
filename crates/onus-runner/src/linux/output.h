/* Collects what a run prints, so that the output of the two sides can be compared. */

enum { OUTPUT_BYTES = 1 << 20 };
static int output_file = -1;

static void capture_output(void)
{
    output_file = memfd_create("output", 0);
    if (output_file < 0 || dup2(output_file, STDOUT_FILENO) < 0 || dup2(output_file, STDERR_FILENO) < 0)
        abort();
    /* Otherwise the order of the two streams would depend on how full a buffer was. */
    setvbuf(stdout, NULL, _IONBF, 0);
}

/* Moves what was printed since the last time to `text`, which has OUTPUT_BYTES. Returns how much there was in all. */
static size_t take_output(char *text)
{
    fflush(NULL);
    off_t length = lseek(output_file, 0, SEEK_CUR);
    if (length > 0 && (pread(output_file, text, OUTPUT_BYTES, 0) < 0 || lseek(output_file, 0, SEEK_SET) != 0))
        abort();
    return length < 0 ? 0 : (size_t)length;
}

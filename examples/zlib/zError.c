undefined * zError(int param_1)

{
  return (&PTR_s_need_dictionary_0011dd80)[2 - param_1];
}

image: example.com/shop:stable
# Given on site, with --values or --set.
site: ""

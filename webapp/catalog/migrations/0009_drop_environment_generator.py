from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("catalog", "0008_generators_in_versions")]
    operations = [migrations.RemoveField("environment", "generator")]
